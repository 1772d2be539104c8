weft_add_library(autoscheduler
  contraction_space.cpp intrinsic_space.cpp cost.cpp direct_space.cpp fusion.cpp row_space.cpp space.cpp structure.cpp task.cpp
  image_space.cpp images.cpp
  alternatives.cpp autoschedule.cpp completion.cpp launch_price.cpp records.cpp tile_space.cpp
  budget.cpp check.cpp cost_model.cpp measure.cpp replay.cpp rounding_errors.cpp search.cpp tuner.cpp)
target_link_libraries(weft_autoscheduler PUBLIC weft_codegen weft_worker
                                         PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
# A program that never tunes takes no object that calls XGBoost, and then starts without it.
target_link_libraries(weft_autoscheduler PRIVATE -Wl,--push-state,--as-needed ${WEFT_XGBOOST_LIBRARY} -Wl,--pop-state)
target_sources(weft_autoscheduler PRIVATE cpu_contraction_space.cpp cpu_cost.cpp cpu_direct_space.cpp cpu_row_space.cpp
                                          cpu_tile_space.cpp)

weft_sources_in(sources . partition spaces spaces/cpu spaces/gpu tune)
weft_add_library(autoscheduler ${sources})
target_link_libraries(weft_autoscheduler PUBLIC weft_codegen weft_worker
                                         PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
# A program that never tunes takes no object that calls XGBoost, and then starts without it.
target_link_libraries(weft_autoscheduler PRIVATE -Wl,--push-state,--as-needed ${WEFT_XGBOOST_LIBRARY} -Wl,--pop-state)
weft_optimize_sources(hot tune/search.cpp)

weft_add_library(dsl
  buffer.cpp error.cpp evaluate.cpp expr.cpp identities.cpp ir.cpp pipeline.cpp pipeline_json.cpp
  pipeline_version_1.cpp print.cpp scalar.cpp simplify.cpp traverse.cpp
  ops/convolution.cpp ops/elementwise.cpp ops/movement.cpp ops/product.cpp ops/reduction.cpp ops/scalar.cpp
  ops/spec.cpp ops/window.cpp)
target_link_libraries(weft_dsl PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

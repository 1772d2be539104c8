target_sources(weft_schedules PRIVATE rewrites/channels_last.cpp rewrites/merge.cpp rewrites/rewrite.cpp
                                      rewrites/weighted_sum.cpp rewrites/winograd.cpp)

#pragma once

#include <array>
#include <set>
#include <string>

#include "tests/support/random.h"
#include "weft/schedule.h"

namespace weft::testing {

/// The primitives of weft/schedule.h, with the variants that lower differently.
inline constexpr std::array primitive_names{"split",
                                            "split(pad)",
                                            "fuse",
                                            "reorder",
                                            "tile",
                                            "unroll",
                                            "vectorize",
                                            "parallel",
                                            "bind_groups",
                                            "bind_threads",
                                            "bind_threads(reduction)",
                                            "bind",
                                            "compute_inline",
                                            "compute_at",
                                            "compute_root",
                                            "compute_in_place",
                                            "rfactor",
                                            "store_in(global)",
                                            "store_in(constant)",
                                            "store_in(local)",
                                            "store_in(private)",
                                            "cache_read",
                                            "cache_read(root)",
                                            "pad_storage",
                                            "transform_layout",
                                            "prefetch",
                                            "stream",
                                            "chain"};

/// Applies random primitives: mostly such as a person might, and now and then ones that should be refused. Returns the
/// names of those that were taken. Throws `std::logic_error` if one that was refused changed the schedule.
/// `left_alone` is the percentage of stages that get no primitive.
std::set<std::string> schedule_randomly(Schedule& schedule, Random& random, int left_alone = 0, bool for_cpu = false);

}  // namespace weft::testing

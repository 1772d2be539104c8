#pragma once

// Tiles that are filled some iterations before they are read.

#include "schedules/state.h"

namespace weft::ir {

/// With fewer, sparing one for the instruction that still reads it leaves the copies too little lead.
inline constexpr int least_slots_to_spare = 4;

/// Gives each streamed tile its slots, and puts its fill at the top of its loop, before a barrier. The fill stays in
/// the iteration that reads it, and its `overlap` says how much earlier it may start.
void stream_tiles(const ScheduleState& schedule, Kernel& kernel);

inline bool is_streamed_fill(const Stmt& stmt) { return stmt->kind == StmtKind::produce && stmt->overlap > 0; }

}  // namespace weft::ir

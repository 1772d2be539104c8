#pragma once

inline constexpr int longest_side = 4096;  // of a frame, which holds 4K either way up
inline constexpr int row_alignment = 64;
inline constexpr int model_size = 224;

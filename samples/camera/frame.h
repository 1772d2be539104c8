#pragma once

inline constexpr int frame_width = 640;
inline constexpr int frame_height = 480;
inline constexpr int model_size = 224;

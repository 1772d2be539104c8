#pragma once

inline constexpr int step = 3;

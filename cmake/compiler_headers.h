// Precompiled for the compiler's sources, nearly all of which read these.
#pragma once

#include "cmake/standard_headers.h"
#include "dsl/error.h"
#include "dsl/ir.h"
#include "weft/schedule.h"
#include "weft/target.h"

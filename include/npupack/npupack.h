/* libnpupack: packs language models for AMD's XDNA NPUs, and checks them without one. */
#ifndef NPUPACK_H
#define NPUPACK_H

#include "npupack/convert.h"
#include "npupack/core.h"
#include "npupack/kernel.h"
#include "npupack/model.h"
#include "npupack/pack.h"
#include "npupack/run.h"
#include "npupack/tower.h"

#endif

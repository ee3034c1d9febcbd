// What the engine's tests start as a rank, or to compile a grammar.

#include "engine/ranks/rank_main.h"

int main(int argc, char** argv) { return outrider::run_rank({argv + 1, argv + argc}); }

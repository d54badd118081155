/* The same firmware, which first starts a second CPU and waits for its answer. */
#define SECOND_CPU
#include "firmware.S"

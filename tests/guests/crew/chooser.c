// cc: -static -fno-builtin -lm
/* A static program whose memset and sin are indirect functions with no debug information. */
#include <math.h>
#include <string.h>

int main(void)
{
    char buffer[100];

    for (int fill = 1; fill <= 3; fill++) {
        memset(buffer, fill, 77);
    }
    return sin(buffer[0]) > sqrtf(buffer[1]);
}

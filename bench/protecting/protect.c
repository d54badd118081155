/* Has Linux change one page's entry a given number of times: twice for each mprotect. */
#include <stdlib.h>
#include <sys/mman.h>

#define PAGE ((char *)0x200000000)

int main(int count, char **arguments)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE;

    if (count != 2 || mmap(PAGE, 4096, PROT_READ | PROT_WRITE, flags, -1, 0) != PAGE) {
        return 1;
    }
    for (int round = atoi(arguments[1]) / 2; round > 0; round--) {
        mprotect(PAGE, 4096, round % 2 ? PROT_READ : PROT_NONE);
    }
    return 0;
}

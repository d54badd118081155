/* Enters the kernel in each way, from functions that a backtrace can be checked against. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <unistd.h>

static volatile sig_atomic_t ticks;

static void count_tick(int number)
{
    (void)number;
    ticks++;
}

static void by_system_call(void)
{
    struct utsname name;

    getppid();
    uname(&name);
}

static void by_fault(void)
{
    char *page = mmap((void *)0x50000000, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *page = 1;
}

/* This timer counts only the ticks that interrupt user mode. */
static void by_interrupt(void)
{
    struct itimerval soon = {.it_value.tv_usec = 10000};

    signal(SIGVTALRM, count_tick);
    setitimer(ITIMER_VIRTUAL, &soon, NULL);
    while (!ticks) {
    }
}

static void to_address_zero(void)
{
    write(open("/sys/module/alpha/parameters/poke", O_WRONLY), "1", 1);
}

int main(void)
{
    by_system_call();
    by_fault();
    by_interrupt();
    to_address_zero();
}

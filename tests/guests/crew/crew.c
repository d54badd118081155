// cc: -pie -fPIE -pthread
/* A program with threads, children and a plugin. It prints what a debugger should find in it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORKERS 2
#define ROUNDS 20

__thread long mine = 7;
__thread int debt = -3;
__thread double share = 2.5;
int last_visitor;
int tallies[WORKERS];
char *untouched, *hidden;
long *volatile pointer;

static volatile pid_t tids[WORKERS];
static int gates[WORKERS][2];

static void report(const char *name, unsigned long value)
{
    dprintf(1, "%s=%lx\n", name, value);
}

void visit(int visitor)
{
    last_visitor = visitor;
}

void tally(int worker)
{
    tallies[worker]++;
}

double scaled(double amount, long factor)
{
    return amount * factor;
}

void all_asleep(void)
{
}

/* A read whose registers are known while it sleeps. */
static void await_gate(long worker)
{
    long call = SYS_read;
    char byte;

    asm volatile("movq %[mark], %%xmm7; syscall"
                 : "+a"(call)
                 : "D"(gates[worker][0]), "S"(&byte), "d"(1), [mark] "r"(0x7700 + worker)
                 : "rcx", "r11", "xmm7", "memory");
}

static void *work(void *argument)
{
    long worker = (long)argument;

    mine = 100 + worker;
    share = 16.5;
    worker ? open("/missing", O_RDONLY) : close(-1);
    tids[worker] = gettid();
    await_gate(worker);
    for (int round = 0; round < ROUNDS; round++) {
        tally(worker);
        sched_yield();
    }
    if (!worker) {
        await_gate(worker);
        mine = *pointer;
    }
    return NULL;
}

/* Waits until a task sleeps in this call, and reports where Linux says that it does. */
static void await_sleep(const char *name, pid_t tid, long call)
{
    char path[64];
    unsigned long sp, pc;
    long found;
    int count;

    sprintf(path, "/proc/%d/syscall", tid);
    do {
        FILE *file = fopen(path, "r");

        count = fscanf(file, "%ld %*x %*x %*x %*x %*x %*x %lx %lx", &found, &sp, &pc);
        fclose(file);
        sched_yield();
    } while (count != 3 || found != call);
    dprintf(1, "%s=%x %s_sp=%lx %s_pc=%lx\n", name, tid, name, sp, name, pc);
}

static void have_children(void)
{
    pid_t child;

    visit(1);
    if (!(child = fork())) {
        visit(2);
        execl("/bin/second", "second", "exit", NULL);
    }
    waitpid(child, NULL, 0);
    if (!(child = vfork())) {
        prctl(PR_SET_NAME, "lodger");
        visit(4);
        _exit(0);
    }
    waitpid(child, NULL, 0);
    if (!(child = fork())) {
        execl("/bin/victim", "victim", "pause", NULL);
    }
    await_sleep("victim", child, SYS_pause);
    kill(child, SIGTERM);
    waitpid(child, NULL, 0);
    visit(5);
}

static void pin(pid_t tid, int cpu)
{
    cpu_set_t one = {0};

    CPU_SET(cpu, &one);
    sched_setaffinity(tid, sizeof(one), &one);
}

/* Linux leaves a sleeper's vector registers in its CPU until another thread has run there. */
static void run_on_each_cpu(void)
{
    cpu_set_t all;

    sched_getaffinity(0, sizeof(all), &all);
    for (int cpu = 0; cpu < CPU_COUNT(&all); cpu++) {
        pin(0, cpu);
    }
    sched_setaffinity(0, sizeof(all), &all);
}

static void use_plugin(int amount)
{
    void *plugin = dlopen("/lib/plugin.so", RTLD_NOW);
    int (*run)(int) = dlsym(plugin, "plugin_run");

    report(amount == 1 ? "first_plugin" : "second_plugin", (unsigned long)run);
    run(amount);
    dlclose(plugin);
    /* So that it is loaded elsewhere the next time. */
    mmap((void *)((unsigned long)run & -4096), 4096, PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void nap(void)
{
    struct timespec time = {.tv_nsec = 100000000};
    long call = SYS_nanosleep;

    asm volatile(".globl at_syscall; at_syscall: syscall"
                 : "+a"(call)
                 : "D"(&time), "S"(0)
                 : "rcx", "r11", "memory");
}

/* The store faults, since the page is new. */
void touch(char *page)
{
    asm volatile(".globl at_store; at_store: movb $1, (%0)" : : "r"(page) : "memory");
}

void caught(int number)
{
    report("caught", number);
}

void signal_self(void)
{
    long call = SYS_kill, pid = getpid();

    signal(SIGUSR1, caught);
    asm volatile(".globl at_kill; at_kill: syscall"
                 : "+a"(call)
                 : "D"(pid), "S"(SIGUSR1)
                 : "rcx", "r11", "memory");
}

static char *new_page(void)
{
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void spoil_pointer(void)
{
    long bad = 0xbad0;
    int ends[2];

    if (pipe(ends) || write(ends[1], &bad, 8) != 8 || read(ends[0], (void *)&pointer, 8) != 8) {
        exit(1);
    }
}

static void open_gate(int worker)
{
    if (write(gates[worker][1], "", 1) != 1) {
        exit(1);
    }
}

static int play_part(const char *part)
{
    if (!strcmp(part, "abort")) {
        abort();
    } else if (!strcmp(part, "pause")) {
        pause();
    }
    report("second_visit", (unsigned long)visit);
    visit(3);
    return 7;
}

int main(int count, char **arguments)
{
    pthread_t threads[WORKERS];

    if (count > 1) {
        return play_part(arguments[1]);
    }
    report("pid", getpid());
    report("visit", (unsigned long)visit);
    report("gettid", (unsigned long)dlsym(RTLD_DEFAULT, "gettid"));
    report("memset", (unsigned long)dlsym(RTLD_DEFAULT, "memset"));
    report("time", (unsigned long)dlsym(RTLD_DEFAULT, "time"));
    untouched = new_page();
    strcpy(hidden = new_page(), "hidden");
    mprotect(hidden, 4096, PROT_NONE);
    memset(new_page(), time(NULL) != 0, 1000 + count);
    signal_self();
    have_children();
    for (long worker = 0; worker < WORKERS; worker++) {
        if (pipe(gates[worker]) || pthread_create(&threads[worker], NULL, work, (void *)worker)) {
            return 1;
        }
        while (!tids[worker]) {
            sched_yield();
        }
        await_sleep(worker ? "worker1" : "worker0", tids[worker], SYS_read);
    }
    all_asleep();
    run_on_each_cpu();
    use_plugin(1);
    use_plugin(2);
    open_gate(0);
    open_gate(1);
    nap();
    touch(new_page());
    pthread_join(threads[1], NULL);
    /* So at the crash, no other CPU is half way into the kernel or out of it. */
    pin(0, 0);
    pin(tids[0], 0);
    spoil_pointer();
    open_gate(0);
    return pthread_join(threads[0], NULL);
}

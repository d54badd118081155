/* Runs the named cases, or all, and prints "ok NAME" or "failed NAME" for each. */
#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE_SECONDS 60

static struct test_case *cases, **last = &cases;
static const char *current;

void add_case(struct test_case *test)
{
    *last = test;
    last = &test->next;
}

void check_equal(uint64_t got, uint64_t wanted, const char *text, const char *file, int line)
{
    if (got == wanted)
        return;
    printf("%s: %s:%d: %s is %#" PRIx64 ", not %#" PRIx64 " (%m)\n", current, basename(file), line,
           text, got, wanted);
    exit(1);
}

static bool passes(const struct test_case *test)
{
    int status = -1;
    pid_t child = fork();

    if (!child) {
        current = test->name;
        alarm(CASE_SECONDS);
        test->run();
        exit(0);
    }
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status))
        printf("%s: %s\n", test->name, strsignal(WTERMSIG(status)));
    printf("%s %s\n", status ? "failed" : "ok", test->name);
    return !status;
}

int main(int argc, char **argv)
{
    int ran = 0, passed = 0;

    setbuf(stdout, NULL);
    for (const struct test_case *test = cases; test; test = test->next) {
        bool wanted = argc == 1;

        for (int i = 1; i < argc; i++)
            wanted |= !strcmp(argv[i], test->name);
        ran += wanted;
        passed += wanted && passes(test);
    }
    return !ran || passed != ran;
}

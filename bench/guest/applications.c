/* Jobs that imitate applications. They are apart from workloads.c, to keep its initrd small. */
// cc: -O2 -lsqlite3
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <sqlite3.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "jobs.h"

#define ROWS 1000
#define CODE_SIZE (256 * 1024)
#define FUNCTION_SIZE 128
#define SPARSE_SIZE (128 * MEGABYTE)
#define SPARSE_STEP (512 * 1024)

static sqlite3 *database;
static uint8_t *code;
static int connection;

static uint64_t next_random(void)
{
    static uint64_t state = 1;

    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static void *map(size_t size, int rights)
{
    void *memory = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    check(memory != MAP_FAILED && !madvise(memory, size, MADV_NOHUGEPAGE));
    return memory;
}

static void execute(const char *sql)
{
    check(sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK);
}

static void create_database(void)
{
    check(sqlite3_open("/tmp/load.db", &database) == SQLITE_OK);
    execute("CREATE TABLE items (id INTEGER PRIMARY KEY, key INTEGER, note TEXT);"
            "CREATE INDEX by_key ON items (key)");
}

/* One transaction of rows with random keys, each of which is then looked up. */
static void load_rows(void)
{
    sqlite3_stmt *insert, *select;
    int64_t keys[ROWS];

    execute("BEGIN");
    sqlite3_prepare_v2(database, "INSERT INTO items VALUES (NULL, ?1, printf('%080d', ?1))", -1,
                       &insert, NULL);
    sqlite3_prepare_v2(database, "SELECT CAST(note AS INTEGER) FROM items WHERE key = ?", -1,
                       &select, NULL);
    for (int row = 0; row < ROWS; row++) {
        sqlite3_bind_int64(insert, 1, keys[row] = next_random() >> 1);
        check(sqlite3_step(insert) == SQLITE_DONE && !sqlite3_reset(insert));
    }
    for (int row = 0; row < ROWS; row++) {
        sqlite3_bind_int64(select, 1, keys[row]);
        check(sqlite3_step(select) == SQLITE_ROW && sqlite3_column_int64(select, 0) == keys[row]);
        sqlite3_reset(select);
    }
    sqlite3_finalize(insert);
    sqlite3_finalize(select);
    execute("COMMIT");
}

static void map_code(void)
{
    code = map(CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC);
}

/* Writes a function of additions and XORs over an old one, and calls it until it is warm. */
static void compile_and_call(void)
{
    uint8_t *start = code + next_random() % (CODE_SIZE / FUNCTION_SIZE) * FUNCTION_SIZE, *at;
    uint32_t expected = 0;

    at = mempcpy(start, "\x31\xc0", 2); /* xor %eax, %eax */
    for (int i = 0; i < 16; i++) {
        uint32_t operand = next_random();

        *at++ = i % 2 ? 0x35 : 0x05;
        at = mempcpy(at, &operand, 4);
        expected = i % 2 ? expected ^ operand : expected + operand;
    }
    memcpy(at, "\x01\xf8\xc3", 3); /* add %edi, %eax; ret */
    for (uint32_t call = 0; call < 200; call++) {
        check(((uint32_t(*)(uint32_t))start)(call) == expected + call);
    }
}

static void connect_to_echo(void)
{
    struct sockaddr_in echo = {AF_INET, htons(7), {inet_addr("10.0.2.100")}, {0}};

    check(!system("for module in /modules/*; do insmod $module; done && ip link set eth0 up &&"
                  "ip address add 10.0.2.15/24 dev eth0"));
    connection = socket(AF_INET, SOCK_STREAM, 0);
    check(!connect(connection, (struct sockaddr *)&echo, sizeof(echo)));
}

/* Sends 1 MiB of noise, and takes the echo meanwhile. */
static void stream(void)
{
    static uint64_t sent[MEGABYTE / 8], received[MEGABYTE / 8];

    for (size_t i = 0; i < MEGABYTE / 8; i++) {
        sent[i] = next_random();
    }
    for (ssize_t out = 0, in = 0, size; in < MEGABYTE; in += size) {
        size = send(connection, (char *)sent + out, MEGABYTE - out, MSG_DONTWAIT);
        out += size > 0 ? size : 0;
        size = recv(connection, (char *)received + in, out - in, 0);
        check(size > 0);
    }
    check(!memcmp(sent, received, MEGABYTE));
}

static void print_line(void)
{
    static unsigned line;

    check(printf("[%8u] request %016lx was served in %5lu microseconds\n", line++, next_random(),
                 next_random() % 100000) == 69);
}

/* Makes 64 page tables, and protects, moves and frees what they map. */
static void churn_tables(void)
{
    char *old = map(SPARSE_SIZE, PROT_READ | PROT_WRITE), *new = map(SPARSE_SIZE, PROT_NONE);

    for (size_t at = 0; at < SPARSE_SIZE; at += SPARSE_STEP) {
        old[at] = at / SPARSE_STEP;
    }
    for (size_t at = 0; at < SPARSE_SIZE; at += SPARSE_STEP) {
        check(!mprotect(old + at, PAGE, PROT_READ) && old[at] == (char)(at / SPARSE_STEP));
        check(!mprotect(old + at, PAGE, PROT_READ | PROT_WRITE));
    }
    check(mremap(old, SPARSE_SIZE, SPARSE_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, new) == new);
    for (size_t at = 0; at < SPARSE_SIZE; at += SPARSE_STEP) {
        check(new[at] == (char)(at / SPARSE_STEP));
    }
    munmap(new, SPARSE_SIZE);
}

static void check_isolation(void)
{
    check(!system("grep -qw pti /proc/cpuinfo"));
}

static void call_kernel(void)
{
    check(syscall(SYS_getppid) == 1);
}

int main(int argc, char **argv)
{
    static const Job jobs[] = {
        {"sqlite", create_database, load_rows},
        {"jit", map_code, compile_and_call},
        {"network", connect_to_echo, stream},
        {"console", NULL, print_line},
        {"tables", NULL, churn_tables},
        {"pti", check_isolation, call_kernel},
        {NULL, NULL, NULL},
    };

    return run_job(jobs, argc, argv);
}

// cc: -pie -fPIE -pthread -Wno-stringop-overflow
/* One thread sends a name, another receives it, and a third greets the visitor. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct visitor {
    char name[16];
    long *visits;
};

static long visits;
static struct visitor visitor = {.visits = &visits};
static __thread const char *role = "sender";
static int channel[2];
static sem_t arrived;

static void *receive(void *unused)
{
    role = "receiver";
    if (read(channel[0], visitor.name, sizeof(visitor)) > 0) {
        sem_post(&arrived);
    }
    return unused;
}

static void *greet(void *unused)
{
    role = "greeter";
    sem_wait(&arrived);
    ++*visitor.visits;
    printf("The %s welcomes %.16s.\n", role, visitor.name);
    return unused;
}

static int send_name(const char *first, const char *last)
{
    char message[64];
    int length = sprintf(message, "%s %s", first, last);

    return write(channel[1], message, length) == length;
}

int main(void)
{
    pthread_t receiver, greeter;

    if (pipe(channel) || sem_init(&arrived, 0, 0) ||
        pthread_create(&receiver, NULL, receive, NULL) ||
        pthread_create(&greeter, NULL, greet, NULL) || !send_name("Ada Countess of", "Lovelace")) {
        return 1;
    }
    return pthread_join(greeter, NULL) || pthread_join(receiver, NULL);
}

// The least CPU that a client of the referee can take: it reads each event and looks at none.
// It gathers events for as long as tokenstorm does, so both pay for the same number of wake-ups.
// It prints the p99 of the gaps between its reads in ms, which shows how noisy the machine is.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { GATHER_US = 500, MAX_READY = 4096, LIFETIME_S = 600, MAX_FDS = 65536, BIN_US = 10, BINS = 100000 };

static const char BODY_END[] = "\r\n0\r\n\r\n";
static char request[1024];
static int request_size;
static long unsent, gap_count, gaps[BINS];
static struct { long last_us, reads; } streams[MAX_FDS];

static void check(int is_fine, const char *what) {
    if (!is_fine) perror(what), exit(1);
}

static void send_next(int fd) {
    if (unsent == 0) return;
    check(send(fd, request, request_size, 0) == request_size, "send");
    unsent--, streams[fd].reads = 0;
}

static void open_stream(int poller, int port) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    check(fd >= 0 && fd < MAX_FDS && connect(fd, (void *)&server, sizeof server) == 0, "connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | EPOLLET, {.fd = fd}});
    send_next(fd);
}

// The first two reads of a reply are its head and its first token.
static void record_gap(int fd) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long now_us = time.tv_sec * 1000000 + time.tv_nsec / 1000, bin = (now_us - streams[fd].last_us) / BIN_US;
    if (++streams[fd].reads > 2) gaps[bin < BINS ? bin : BINS - 1]++, gap_count++;
    streams[fd].last_us = now_us;
}

static double gap_p99_ms(void) {
    long bin = 0;
    for (long seen = gaps[0]; seen * 100 < gap_count * 99;) seen += gaps[++bin];
    return bin * BIN_US / 1e3;
}

// Whether this read was the last of a reply. The referee writes a reply's end in one piece.
static int read_ends_reply(int fd) {
    static char bytes[1 << 20];
    ssize_t size = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT), end = sizeof BODY_END - 1;
    check(size != 0, "the referee hung up");
    if (size > 0) record_gap(fd);
    return size >= end && memcmp(bytes + size - end, BODY_END, end) == 0;
}

int main(int argc, char **argv) {
    if (argc != 6) return fprintf(stderr, "usage: floor PORT PATH STREAMS REQUESTS TOKENS\n"), 2;
    alarm(LIFETIME_S);
    int port = atoi(argv[1]), unopened = atoi(argv[3]), poller = epoll_create1(0);
    long unanswered = unsent = atol(argv[4]);
    char body[64];
    int body_size = snprintf(body, sizeof body, "{\"max_tokens\":%d}", atoi(argv[5]));
    request_size = snprintf(request, sizeof request, "POST %.512s HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s",
                            argv[2], body_size, body);
    while (unanswered > 0) {
        static struct epoll_event ready[MAX_READY];
        if (unopened > 0) open_stream(poller, port), unopened--;
        usleep(GATHER_US);
        int count = epoll_wait(poller, ready, MAX_READY, unopened > 0 ? 0 : -1);
        for (int i = 0; i < count; i++) {
            if (read_ends_reply(ready[i].data.fd)) unanswered--, send_next(ready[i].data.fd);
        }
    }
    printf("%.2f\n", gap_p99_ms());
}

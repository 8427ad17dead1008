// The least CPU that a client of the referee can take: it reads each event and looks at none.
// It gathers events for as long as tokenstorm does, so both pay for the same number of wake-ups.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { GATHER_US = 500, MAX_READY = 4096, LIFETIME_S = 600 };

static const char BODY_END[] = "\r\n0\r\n\r\n";
static char request[1024];
static int request_size;
static long unsent;

static void check(int is_fine, const char *what) {
    if (!is_fine) perror(what), exit(1);
}

static void send_next(int fd) {
    if (unsent == 0) return;
    check(send(fd, request, request_size, 0) == request_size, "send");
    unsent--;
}

static void open_stream(int poller, int port) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    check(fd >= 0 && connect(fd, (void *)&server, sizeof server) == 0, "connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN | EPOLLET, {.fd = fd}});
    send_next(fd);
}

// Whether this read was the last of a reply. The referee writes a reply's end in one piece.
static int read_ends_reply(int fd) {
    static char bytes[1 << 20];
    ssize_t size = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT), end = sizeof BODY_END - 1;
    check(size != 0, "the referee hung up");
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
}

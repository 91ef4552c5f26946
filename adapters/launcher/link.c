#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "link.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#define STATE_IN_HOME "Library/Application Support"
#else
#define STATE_IN_HOME ".local/state"
#endif

#define PYTHON_SCRIPT "pipeyard-python"

void fail(const char *what, const char *detail) {
    fprintf(stderr, "pipeyard: %s: %s\n", what, detail);
    _exit(1);
}

char *reserve(Buffer *buffer, size_t more) {
    if (!buffer->bytes || buffer->size + more > buffer->room) {
        buffer->room = 2 * buffer->size + more + 1;
        if (!(buffer->bytes = realloc(buffer->bytes, buffer->room))) fail("Cannot go on", strerror(ENOMEM));
    }
    return buffer->bytes + buffer->size;
}

void append(Buffer *buffer, const void *bytes, size_t size) {
    if (size) memcpy(reserve(buffer, size), bytes, size);
    buffer->size += size;
}

void append_frame(Buffer *buffer, enum Kind kind, size_t number, const Buffer *memo, const void *data, size_t size) {
    Header header = {kind, (uint32_t)number, memo ? (uint32_t)memo->size : 0, (uint32_t)size};
    append(buffer, &header, sizeof header);
    if (memo) append(buffer, memo->bytes, memo->size);
    append(buffer, data, size);
}

void drop_start(Buffer *buffer, size_t size) {
    buffer->size -= size;
    if (size && buffer->size) memmove(buffer->bytes, buffer->bytes + size, buffer->size);
    if (!buffer->size && buffer->room > 1 << 20) { /* a session may last for days after one large message */
        free(buffer->bytes);
        *buffer = (Buffer){0};
    }
}

int holds_frame(const Buffer *buffer, Header *header) {
    if (buffer->size < sizeof *header) return 0;
    memcpy(header, buffer->bytes, sizeof *header);
    return buffer->size - sizeof *header >= (uint64_t)header->memo_size + header->data_size;
}

static int join(char *path, size_t room, const char *folder, const char *name) {
    return (size_t)snprintf(path, room, "%s/%s", folder, name) < room;
}

int find_state(char *path, size_t room) {
    const char *chosen = getenv("PIPEYARD_HOME"), *xdg = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (chosen && *chosen) return *chosen != '~' && join(path, room, chosen, "state");
    if (xdg && *xdg) return *xdg == '/' && join(path, room, xdg, "pipeyard");
    return home && *home && join(path, room, home, STATE_IN_HOME "/pipeyard");
}

int connect_front(void) {
    char state[PATH_MAX], link[PATH_MAX];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;
    /* A socket's path is short, so the state folder may only hold a link to it. */
    if (!find_state(state, sizeof state) || !join(link, sizeof link, state, "front")) return -1;
    if (readlink(link, address.sun_path, sizeof address.sun_path - 1) < 0) return -1;
    /* Our environment holds secrets, and goes to nobody else's socket. */
    if (lstat(address.sun_path, &status) || !S_ISSOCK(status.st_mode) || status.st_uid != geteuid()) return -1;
    int front = socket(AF_UNIX, SOCK_STREAM, 0);
    if (front < 0) return -1;
    fcntl(front, F_SETFD, FD_CLOEXEC);
    fcntl(front, F_SETFL, O_NONBLOCK);
    if (connect(front, (struct sockaddr *)&address, sizeof address) == 0) return front;
    close(front);
    return -1;
}

int is_another_summoning(int *lock) {
    char state[PATH_MAX], path[PATH_MAX];
    if (!find_state(state, sizeof state) || !join(path, sizeof path, state, "front.lock")) return 0;
    if ((*lock = open(path, O_RDWR | O_CREAT, 0600)) < 0 || flock(*lock, LOCK_EX | LOCK_NB) == 0) return 0;
    int is_held = errno == EWOULDBLOCK;
    close(*lock);
    *lock = -1;
    return is_held;
}

int send_all(int front, const Buffer *bytes, int patience_ms) {
    struct pollfd room = {front, POLLOUT, 0};
    for (size_t sent = 0; sent < bytes->size;) {
        ssize_t count = write(front, bytes->bytes + sent, bytes->size - sent);
        if (count >= 0) sent += (size_t)count;
        else if (errno != EINTR && (errno != EAGAIN || poll(&room, 1, patience_ms) == 0)) return 0;
    }
    return 1;
}

static int find_on_path(const char *name, char *found) {
    const char *folders = getenv("PATH");
    char candidate[PATH_MAX];
    while (folders && *folders) {
        int length = (int)strcspn(folders, ":");
        if (length && snprintf(candidate, sizeof candidate, "%.*s/%s", length, folders, name) < PATH_MAX &&
            access(candidate, X_OK) == 0 && realpath(candidate, found))
            return 1;
        folders += length + (folders[length] == ':');
    }
    return 0;
}

static int find_self(const char *argv0, char *self) {
#if defined(__APPLE__)
    char path[PATH_MAX];
    uint32_t room = sizeof path;
    if (_NSGetExecutablePath(path, &room) == 0 && realpath(path, self)) return 1;
#elif !defined(WITHOUT_PROC)
    ssize_t length = readlink("/proc/self/exe", self, PATH_MAX - 1);
    if (length > 0) {
        self[length] = 0;
        return 1;
    }
#endif
    return strchr(argv0, '/') ? realpath(argv0, self) != NULL : find_on_path(argv0, self);
}

void find_programs(const char *argv0, char *self, char *python) {
    char beside[PATH_MAX];
    if (!find_self(argv0, self)) *self = 0;
    const char *slash = strrchr(self, '/');
    if (slash && snprintf(beside, sizeof beside, "%.*s/" PYTHON_SCRIPT, (int)(slash - self), self) < PATH_MAX &&
        realpath(beside, python))
        return;
    if (!find_on_path(PYTHON_SCRIPT, python))
        fail("Cannot find " PYTHON_SCRIPT, "it must be beside this program or on PATH. Install Pipeyard again.");
}

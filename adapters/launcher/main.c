/* `pipeyard`. It knows nothing about commands: the front runs them, and asks this process to read and write
 * for them. Whenever the front is absent, declines or is lost, Python carries on in this same process.
 *
 * The standard descriptors never leave this process. So they close when it ends, even if the front is
 * stopped, and no input is lost with a front that is killed.
 */

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "link.h"

#define HANDOVER "PIPEYARD_HANDOVER"

enum {
    CHUNK = 1 << 16,
    FIRST_QUIET_MS = 250, FIRST_PATIENCE_MS = 750, /* until the front has said anything */
    QUIET_MS = 2000, PATIENCE_MS = 8000,           /* silence before a ping, and after it */
    PARKED_MS = 1000,
    TURN_MS = 50, MOST_TURNS = 300,                /* waiting while another launcher starts a front */
    INTERRUPTED = 130,
};
typedef enum { TALKING, LOST, SILENT, DECLINED } Ending;

extern char **environ;

static char **words, self[PATH_MAX], python[PATH_MAX];
static int front = -1, summoning = -1, signals[2];
static volatile sig_atomic_t interrupted, untold, streaming; /* untold: the front has yet to hear of Ctrl-C */

/* What outlasts a front. */
static Buffer memo, kept; /* its last memo, and the input that the memo does not cover */
static size_t given;      /* how much of `kept` this front has had */
static size_t doubted;    /* how much of it a lost front may have acted on */
static int input_ended, output_broken, idle;

/* What belongs to one front. */
static Buffer incoming, outgoing;
static size_t written; /* of the data of the frame in hand */
static int heard, deaf, wants_input, end_given;

static void on_signal(int number) {
    if (streaming) _exit(0);
    if (number == SIGTERM) {
        signal(SIGTERM, SIG_DFL);
        raise(SIGTERM);
        return;
    }
    if (interrupted) _exit(INTERRUPTED);
    int saved = errno;
    interrupted = untold = 1;
    if (write(signals[1], "", 1) < 0) { /* it is full, so `poll` will wake all the same */ }
    errno = saved;
}

static void catch_signal(int number) {
    struct sigaction action = {.sa_handler = on_signal}, before;
    sigaction(number, &action, &before);
    if (before.sa_handler == SIG_IGN) signal(number, SIG_IGN); /* as for a job in the background */
}

static int save_handover(void) {
    char state[PATH_MAX], name[PATH_MAX + 32];
    int file = -1;
    if (find_state(state, sizeof state)) {
        snprintf(name, sizeof name, "%s/handover-XXXXXX", state);
        if ((file = mkstemp(name)) >= 0) unlink(name);
    }
    FILE *spare = file < 0 ? tmpfile() : NULL;
    if (spare) file = dup(fileno(spare));
    outgoing.size = 0;
    append_frame(&outgoing, HELLO, doubted, &memo, kept.bytes, kept.size);
    if (file < 0 || !send_all(file, &outgoing, 0) || lseek(file, 0, SEEK_SET))
        fail("The command may have run, and its input cannot be kept to find out", strerror(errno));
    return file;
}

static void load_handover(const char *text) {
    const char *colon = strchr(text, ':');
    int file = colon ? atoi(colon + 1) : -1;
    Header header;
    if (file < 3) return;
    for (ssize_t count; (count = read(file, reserve(&incoming, CHUNK), CHUNK)) > 0;) incoming.size += (size_t)count;
    close(file);
    if (!holds_frame(&incoming, &header)) return;
    append(&memo, incoming.bytes + sizeof header, header.memo_size);
    append(&kept, incoming.bytes + sizeof header + header.memo_size, header.data_size);
    doubted = header.number;
}

static void __attribute__((noreturn)) run_python(const char *why) {
    char handover[PATH_MAX + 64];
    if (interrupted) _exit(INTERRUPTED);
    int saved = memo.size || kept.size ? save_handover() : -1;
    snprintf(handover, sizeof handover, "%s:%d:%d:%s", why, saved, summoning, self);
    setenv(HANDOVER, handover, 1);
    words[0] = python;
    execv(python, words);
    fail(python, strerror(errno));
}

/* A front that takes nothing more may still have last words, so it is not lost until they are read. */
static void say(enum Kind kind, size_t number, const void *data, size_t size) {
    outgoing.size = 0;
    append_frame(&outgoing, kind, number, kind == HELLO ? &memo : NULL, data, size);
    if (!deaf) deaf = !send_all(front, &outgoing, heard ? PATIENCE_MS : FIRST_PATIENCE_MS);
    drop_start(&outgoing, outgoing.size);
}

static void add_field(Buffer *fields, const char *text) { append(fields, text, strlen(text) + 1); }

static void say_hello(const char *folder) {
    Buffer fields = {0};
    char numbers[128];
    int count = 0, terminals = isatty(0) | isatty(1) << 1 | isatty(2) << 2;
    while (words[count + 1]) count++;
    snprintf(numbers, sizeof numbers, "%ld %d %zu 1 %d", (long)getpid(), terminals, doubted, count);
    add_field(&fields, python);
    add_field(&fields, folder);
    add_field(&fields, numbers);
    for (char **word = words + 1; *word; word++) add_field(&fields, *word);
    mode_t mask = umask(0);
    umask(mask);
    snprintf(numbers, sizeof numbers, "PIPEYARD_UMASK=%03o", (unsigned)mask);
    add_field(&fields, numbers); /* the first of a name counts */
    for (char **variable = environ; *variable; variable++) add_field(&fields, *variable);
    say(HELLO, VERSION, fields.bytes, fields.size);
    free(fields.bytes);
}

/* False if Ctrl-C came first. */
static int await(int fd, short event) {
    struct pollfd watched[] = {{fd, event, 0}, {signals[0], POLLIN, 0}};
    while (!untold && poll(watched, 2, -1) < 0 && errno == EINTR) {}
    return !interrupted;
}

/* Adds to `kept`. Returns errno, or 0. */
static int read_input(size_t most) {
    ssize_t count = read(0, reserve(&kept, most), most);
    if (count < 0) return errno;
    kept.size += (size_t)count;
    input_ended = count == 0;
    return 0;
}

static void answer_read(size_t most) {
    int error = 0;
    while (given == kept.size && await(0, POLLIN) && ((error = read_input(most)) == EINTR || error == EAGAIN)) {}
    size_t size = kept.size - given < most ? kept.size - given : most;
    if (!untold) say(RESULT, (size_t)error, size ? kept.bytes + given : NULL, size);
    given += size;
}

static int write_all(int fd, const char *data, size_t size) {
    while (size && !untold) {
        ssize_t count = write(fd, data, size);
        if (count >= 0) data += count, size -= (size_t)count;
        else if (errno == EAGAIN && await(fd, POLLOUT)) continue; /* the caller's mode is not ours to change */
        else if (errno != EINTR) return errno;
    }
    return 0;
}

static void answer_file(const char *name, size_t length, size_t most) {
    Buffer path = {0}, content = {0};
    struct stat status;
    ssize_t count = -1;
    append(&path, name, length);
    append(&path, "", 1);
    int file = stat(path.bytes, &status) == 0 && S_ISREG(status.st_mode) && (size_t)status.st_size <= most
                   ? open(path.bytes, O_RDONLY) : -1;
    while (file >= 0 && content.size <= most && (count = read(file, reserve(&content, CHUNK), CHUNK)) > 0)
        content.size += (size_t)count;
    say(RESULT, count ? EINVAL : 0, content.bytes, count ? 0 : content.size);
    if (file >= 0) close(file);
    free(path.bytes);
    free(content.bytes);
}

static size_t less(size_t count, size_t by) { return count > by ? count - by : 0; }

/* A pipe that has room takes PIPE_BUF bytes without blocking. So input flows while a client is not reading. */
static int pass_some(const char *data, size_t size) {
    struct pollfd room = {1, POLLOUT, 0};
    while (written < size && !output_broken && poll(&room, 1, 0) > 0) {
        ssize_t count = write(1, data + written, size - written < PIPE_BUF ? size - written : PIPE_BUF);
        if (count >= 0) written += (size_t)count;
        else if (errno == EAGAIN) break;
        else output_broken = errno != EINTR;
    }
    return written == size || output_broken;
}

/* Does what the whole frames in hand ask for. It stops early at output for which there is no room. */
static Ending obey(void) {
    Header header;
    while (holds_frame(&incoming, &header)) {
        const char *data = incoming.bytes + sizeof header + header.memo_size;
        int number = 0, passes = header.kind == PASS || header.kind == PASS_IDLE;
        if (passes && !pass_some(data, header.data_size)) break;
        if (header.memo_size) {
            memo.size = 0;
            append(&memo, incoming.bytes + sizeof header, header.memo_size);
        }
        switch (header.kind) {
        case WRITE:
            number = write_all((int)header.number, data, header.data_size);
            if (!untold) say(RESULT, (size_t)number, NULL, 0);
            break;
        case READ: answer_read(header.number); break;
        case WHOLE_FILE: answer_file(data, header.data_size, header.number); break;
        case UNREAD:
            if (ioctl(0, FIONREAD, &number)) number = 0;
            say(RESULT, (size_t)number, NULL, 0);
            break;
        case EXIT: _exit(interrupted ? INTERRUPTED : (int)header.number);
        case DIRECT: given = 0; return DECLINED;
        case BYE: given = 0; return LOST;
        case STREAM:
            if (interrupted) _exit(INTERRUPTED);
            streaming = wants_input = 1;
            idle = 0;
            catch_signal(SIGTERM);
            break;
        case PASS:
        case PASS_IDLE:
            drop_start(&kept, header.number < kept.size ? header.number : kept.size);
            given = less(given, header.number);
            doubted = less(doubted, header.number);
            idle = header.kind == PASS_IDLE;
            break;
        case LOG: write_all(2, data, header.data_size); break;
        default: break;
        }
        written = 0;
        drop_start(&incoming, sizeof header + header.memo_size + header.data_size);
    }
    return TALKING;
}

static void stream_input(void) {
    if (given < kept.size && !deaf) {
        say(INPUT, 0, kept.bytes + given, kept.size - given);
        if (!deaf) given = kept.size; /* half a frame is never acted on */
    }
    if (input_ended && !end_given) say(INPUT, 0, NULL, 0), end_given = 1;
    /* A script may close our input and then read the answers. A host that has died reads nothing. */
    struct pollfd reader = {1, POLLOUT, 0};
    if (input_ended && (output_broken || (poll(&reader, 1, 0) > 0 && reader.revents & (POLLERR | POLLHUP)))) _exit(0);
}

static void take_input(void) {
    int error = read_input(CHUNK);
    if (error && error != EINTR && error != EAGAIN) input_ended = 1;
}

static Ending converse(const char *folder) {
    int pinged = 0;
    Header header;
    incoming.size = written = given = 0;
    heard = deaf = wants_input = end_given = 0;
    say_hello(folder);
    for (;;) {
        if (untold) untold = 0, say(INTERRUPT, 0, NULL, 0);
        if (wants_input) stream_input();
        int blocked = holds_frame(&incoming, &header);
        struct pollfd watched[] = {
            {blocked ? 1 : front, blocked ? POLLOUT : POLLIN, 0},
            {wants_input && !input_ended && !deaf ? 0 : -1, POLLIN, 0},
            {interrupted && !untold ? -1 : signals[0], POLLIN, 0},
        };
        int wait = heard ? (pinged ? PATIENCE_MS : QUIET_MS) : (pinged ? FIRST_PATIENCE_MS : FIRST_QUIET_MS);
        if (wants_input && idle && !kept.size && !input_ended && !pinged) wait = -1; /* nobody is waiting */
        int ready = poll(watched, 3, wait);
        if (ready == 0 && !blocked) {
            if (pinged || deaf || interrupted) return SILENT;
            say(PING, 0, NULL, 0), pinged = 1;
        }
        if (watched[0].revents && !blocked) {
            ssize_t count = read(front, reserve(&incoming, CHUNK), CHUNK);
            if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) return LOST;
            if (count > 0) incoming.size += (size_t)count, pinged = 0, heard = 1;
        }
        Ending ending = obey();
        if (ending != TALKING) return ending;
        if (watched[1].revents) take_input();
    }
}

/* Connects a session to the next front, or returns with none if it is for Python to start one. */
static void await_successor(void) {
    static int turns;
    struct pollfd input = {0, POLLIN, 0};
    if (heard) turns = 0;
    front = -1;
    /* While nobody waits, the session needs no process but this one, and starts nothing. */
    while (idle && !kept.size) {
        if (input_ended) _exit(0);
        if (poll(&input, 1, PARKED_MS) > 0) take_input();
        else if ((front = connect_front()) >= 0) return;
    }
    /* All sessions lose their front at once. One of them starts the next, and the others wait for it. */
    while (turns++ < MOST_TURNS) {
        if (turns > 1) poll(NULL, 0, TURN_MS);
        if ((front = connect_front()) >= 0) return;
        if (!is_another_summoning(&summoning)) return;
    }
}

int main(int argc, char **argv) {
    static char *no_words[] = {"pipeyard", NULL};
    char folder[PATH_MAX];
    words = argc ? argv : no_words;
    find_programs(words[0], self, python);

    const char *handover = getenv(HANDOVER), *direct = getenv("PIPEYARD_DIRECT");
    int returned = handover != NULL; /* Python has just started a front: do not send it to start another */
    if (returned) load_handover(handover), unsetenv(HANDOVER);
    int has_streams = fcntl(0, F_GETFD) >= 0 && fcntl(1, F_GETFD) >= 0 && fcntl(2, F_GETFD) >= 0;
    if ((direct && *direct && strcmp(direct, "0")) || !has_streams || !getcwd(folder, sizeof folder) || pipe(signals))
        run_python("declined");
    for (int end = 0; end < 2; end++) fcntl(signals[end], F_SETFD, FD_CLOEXEC), fcntl(signals[end], F_SETFL, O_NONBLOCK);
    signal(SIGPIPE, SIG_IGN); /* both as in Python */
    signal(SIGXFSZ, SIG_IGN);
    catch_signal(SIGINT);

    front = connect_front();
    while (front >= 0) {
        Ending ending = converse(folder);
        close(front);
        if (streaming && given > doubted) doubted = given;
        if (heard) returned = 0;
        if (ending == DECLINED) run_python("declined");
        if (ending == SILENT && !(idle && !kept.size)) run_python("declined");
        if (!streaming) break;
        await_successor();
    }
    run_python(returned ? "declined" : "absent");
}

/* The launcher's connection to the front. protocol.py explains each kind of frame. */

#include <stddef.h>
#include <stdint.h>

enum { VERSION = 1 };
enum Kind {
    HELLO = 1, RESULT, INPUT, INTERRUPT, PING,
    PONG, WRITE, READ, WHOLE_FILE, UNREAD, EXIT, DIRECT, STREAM, PASS, PASS_IDLE, LOG, BYE,
};

typedef struct { uint32_t kind, number, memo_size, data_size; } Header;
typedef struct { char *bytes; size_t size, room; } Buffer;

/* Makes room for `more` bytes, and returns where they go. */
char *reserve(Buffer *buffer, size_t more);
void append(Buffer *buffer, const void *bytes, size_t size);
void append_frame(Buffer *buffer, enum Kind kind, size_t number, const Buffer *memo, const void *data, size_t size);
void drop_start(Buffer *buffer, size_t size);

/* Whether the buffer begins with a whole frame, whose header is then filled in. */
int holds_frame(const Buffer *buffer, Header *header);

/* The state folder, by the rule of bus/system/paths.py. False if only Python can tell. */
int find_state(char *path, size_t room);

/* A non-blocking socket, or -1. */
int connect_front(void);

/* Otherwise this process takes on that job, and `lock` holds the others off until it is closed. */
int is_another_summoning(int *lock);

/* False if the front is gone, or has taken nothing for that long. */
int send_all(int front, const Buffer *bytes, int patience_ms);

/* The launcher's own file, and the script that runs Pipeyard in Python. Each has room for PATH_MAX. */
void find_programs(const char *argv0, char *self, char *python);

void fail(const char *what, const char *detail) __attribute__((noreturn));

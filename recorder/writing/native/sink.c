/* Appends records to the trace without the GIL. PythonSink in sink.py is its twin. */
#define _GNU_SOURCE
#include "sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* These mirror wire.py. */
enum { BEGINS = 4, ENDS = 5, CALLS = 6, EVENTS = 7, TIME_US = 14, SEQ = 15 };
enum { STRETCH_BYTES = 16384, SLOTS = 65536, REMEMBERED_KEYS = 16384, HIGH_DESCRIPTOR = 700 };
static const uint8_t MARK[8] = {0xff, 0xf5, 't', 'd', 's', 'y', 'n', 0xfe};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  int fd, error, open;
  pid_t pid;
  char path[PATH_MAX];
  int64_t size, seq, progress, origin_ns, last_record_us, last_progress_us, stretch;
  uint32_t crc;
} trace;
static int64_t slots[SLOTS];
static uint32_t crc_table[256];

int64_t td_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000000000LL + now.tv_nsec - trace.origin_ns) / 1000;
}

int64_t td_size(void) { return trace.size; }
int64_t td_progress(void) { return trace.progress; }
int td_error(void) { return trace.error; }
void td_stop(void) { trace.open = 0; }
void td_set_slot(int slot, int64_t call) { slots[slot & (SLOTS - 1)] = call; }

/* ---- Occurrences: two generations of a hash table, so that memory stays flat. ---- */

enum { TABLE_SIZE = 2 * REMEMBERED_KEYS };
typedef struct {
  int32_t group, key, device;
  uint64_t uses;
} key_uses;
static key_uses generations[2][TABLE_SIZE];
static int newer, newer_count;

static key_uses *find_key(key_uses *table, int group, int key, int device) {
  uint32_t at = ((uint32_t)key + 7919u * (uint32_t)group + 104729u * (uint32_t)device);
  for (at = (at * 2654435761u) >> 16;; at++) {
    key_uses *entry = &table[at % TABLE_SIZE];
    if (!entry->uses || (entry->group == group && entry->key == key && entry->device == device))
      return entry;
  }
}

static uint64_t count_use(int group, int key, int device) {
  if (newer_count == REMEMBERED_KEYS) {
    newer ^= 1;
    newer_count = 0;
    memset(generations[newer], 0, sizeof generations[newer]);
  }
  key_uses *entry = find_key(generations[newer], group, key, device);
  if (!entry->uses) {
    uint64_t earlier = find_key(generations[!newer], group, key, device)->uses;
    *entry = (key_uses){group, key, device, earlier};
    newer_count++;
  }
  return entry->uses++;
}

/* ---- Writing. The lock is held throughout. ---- */

static uint8_t *put_varint(uint8_t *at, uint64_t value) {
  for (; value > 127; value >>= 7) *at++ = (uint8_t)(value | 128);
  *at++ = (uint8_t)value;
  return at;
}

static uint8_t *put_field(uint8_t *at, int field, int64_t value) {
  *at++ = (uint8_t)(field << 3);
  return put_varint(at, (uint64_t)value);
}

static uint8_t *put_fixed(uint8_t *at, uint8_t tag, uint64_t value, int bytes) {
  for (*at++ = tag; bytes--; value >>= 8) *at++ = (uint8_t)value;
  return at;
}

/* The job may have closed our descriptor, and the number may now be a file of its own. */
static int own_descriptor(void) {
  if (lseek(trace.fd, 0, SEEK_CUR) == trace.size) return 1;
  int low = open(trace.path, O_RDWR | O_CLOEXEC);
  if (low < 0) return 0;
  trace.fd = fcntl(low, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
  if (trace.fd < 0) trace.fd = low;
  else close(low);
  return lseek(trace.fd, trace.size, SEEK_SET) == trace.size;
}

static void fail(int error) {
  trace.error = error ? error : EIO;
  trace.open = 0;
}

static void write_parts(struct iovec *parts, int count) {
  if (!trace.open) return;
  if (!own_descriptor()) return fail(errno);
  while (count) {
    ssize_t written = writev(trace.fd, parts, count);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return fail(errno);
    trace.size += written;
    for (; count && (size_t)written >= parts->iov_len; count--) written -= parts++->iov_len;
    if (count) *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - written};
  }
}

static void seal(void) {
  if (!trace.stretch) return;
  uint8_t sync[25] = {0x42, 23};
  uint8_t *at = put_fixed(put_fixed(sync + 2, 0x0d, trace.crc, 4), 0x11, trace.seq, 8);
  *at++ = 0x19;
  memcpy(at, MARK, sizeof MARK);
  write_parts(&(struct iovec){sync, sizeof sync}, 1);
  trace.crc = trace.stretch = 0;
}

/* Frame `body` as one record, stamped with the next seq and, unless negative, a time. */
static int64_t write_record(int field, const uint8_t *body, size_t length, int64_t time_us) {
  uint8_t head[11] = {(uint8_t)(field << 3 | 2)}, tail[22], *end = tail;
  if (time_us >= 0) end = put_field(end, TIME_US, trace.last_record_us = time_us);
  end = put_field(end, SEQ, ++trace.seq);
  size_t head_length = put_varint(head + 1, length + (end - tail)) - head;
  struct iovec parts[] = {{head, head_length}, {(void *)body, length}, {tail, end - tail}};
  uint32_t crc = ~trace.crc;
  for (struct iovec *part = parts; part < parts + 3; trace.stretch += part++->iov_len)
    for (size_t i = 0; i < part->iov_len; i++)
      crc = crc_table[(crc ^ ((uint8_t *)part->iov_base)[i]) & 255] ^ (crc >> 8);
  trace.crc = ~crc;
  write_parts(parts, 3);
  if (trace.stretch >= STRETCH_BYTES) seal();
  return trace.seq;
}

/* ---- Records ---- */

int64_t td_event(const uint8_t *body, int64_t length) {
  pthread_mutex_lock(&lock);
  int64_t seq = write_record(EVENTS, body, length, td_now());
  pthread_mutex_unlock(&lock);
  return seq;
}

int64_t td_call(int slot, int caller) {
  uint8_t body[11];
  pthread_mutex_lock(&lock);
  int64_t seq = write_record(CALLS, body, put_field(body, 1, caller) - body, -1);
  pthread_mutex_unlock(&lock);
  if (slot) td_set_slot(slot, seq);
  return seq;
}

void td_begin(int site, int slot, int device, int group_size, int group_key, int instance_key,
              int ndim, const int64_t *dims, td_ticket *ticket) {
  uint8_t body[11 * (7 + TD_MAX_DIMS)], *at = body;
  int64_t call = slots[slot & (SLOTS - 1)];
  if (ndim > TD_MAX_DIMS) ndim = TD_MAX_DIMS;
  pthread_mutex_lock(&lock);
  at = put_field(at, 1, site);
  at = put_field(at, 2, call ? trace.seq + 1 - call : 0);
  at = put_field(at, 3, group_key);
  at = put_field(at, 4, group_size);
  at = put_field(at, 5, instance_key);
  at = put_field(at, 6, count_use(group_key, instance_key, device));
  at = put_field(at, 7, ndim);
  for (int i = 0; i < ndim; i++) at = put_field(at, 8, dims[i]);
  ticket->time_us = trace.last_progress_us = td_now();
  ticket->seq = write_record(BEGINS, body, at - body, ticket->time_us);
  trace.progress++;
  pthread_mutex_unlock(&lock);
}

void td_end(const td_ticket *ticket) {
  uint8_t body[22], *at = body;
  pthread_mutex_lock(&lock);
  trace.last_record_us = trace.last_progress_us = td_now();
  at = put_field(at, 1, trace.seq + 1 - ticket->seq);
  at = put_field(at, 2, trace.last_progress_us - ticket->time_us);
  write_record(ENDS, body, at - body, -1);
  trace.progress++;
  pthread_mutex_unlock(&lock);
}

void td_seal(void) {
  pthread_mutex_lock(&lock);
  seal();
  pthread_mutex_unlock(&lock);
}

/* Finish a compaction: add what was written past `copied` to `fd`, and make that the trace. */
int td_replace(int fd, const char *temporary, int64_t copied) {
  static char buffer[65536];
  pthread_mutex_lock(&lock);
  int ok = trace.open && own_descriptor();
  while (ok && copied < trace.size) {
    ssize_t count = pread(trace.fd, buffer, sizeof buffer, copied);
    ok = count > 0 && write(fd, buffer, count) == count;
    copied += count;
  }
  ok = ok && !rename(temporary, trace.path) && dup3(fd, trace.fd, O_CLOEXEC) >= 0;
  if (ok) trace.size = lseek(trace.fd, 0, SEEK_CUR);
  else if (trace.open) fail(errno);
  pthread_mutex_unlock(&lock);
  return ok;
}

/* ---- Signs of life and death that Python cannot give ---- */

/* A rank stuck in a call that holds the GIL is alive, and must not look killed. */
static void *pulse(void *unused) {
  static const uint8_t heartbeat[] = {0x0a, 2, 0x08, 1};
  while (sleep(1), trace.open) {
    pthread_mutex_lock(&lock);
    int64_t now = td_now(), due = (now - trace.last_progress_us) / 20;
    due = due < 1000000 ? 1000000 : due > 60000000 ? 60000000 : due;
    if (now - trace.last_record_us > due + 1500000)
      write_record(EVENTS, heartbeat, sizeof heartbeat, now);
    pthread_mutex_unlock(&lock);
  }
  return unused;
}

static void record_signal(int number) {
  const uint8_t exit_event[] = {0x12, 2, 0x08, (uint8_t)number};
  /* Never wait for the lock: the interrupted thread may hold it. */
  for (int tries = 0; trace.open && trace.pid == getpid() && tries < 50; tries++) {
    if (!pthread_mutex_trylock(&lock)) {
      write_record(EVENTS, exit_event, sizeof exit_event, td_now());
      seal();
      pthread_mutex_unlock(&lock);
      break;
    }
    nanosleep(&(struct timespec){0, 1000000}, NULL);
  }
  raise(number); /* SA_RESETHAND has restored the default action */
}

#ifdef __GLIBC__
/* Python's atexit is not told the status, and misses `raise SystemExit(1)`. */
static void record_status(int status, void *unused) {
  uint8_t exit_event[8] = {0x12};
  (void)unused;
  if (!(status & 255) || !trace.open || trace.pid != getpid()) return;
  exit_event[1] = put_field(exit_event + 2, 2, status & 255) - exit_event - 2;
  td_event(exit_event, exit_event[1] + 2);
  td_seal();
}
#endif

/* Only signals that would have killed the process anyway. Process 1 ignores those. */
static void watch_signals(void) {
  static const int fatal[] = {SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
  for (size_t i = 0; trace.pid != 1 && i < sizeof fatal / sizeof *fatal; i++) {
    struct sigaction old, ours = {.sa_handler = record_signal, .sa_flags = SA_RESETHAND};
    if (!sigaction(fatal[i], NULL, &old) && old.sa_handler == SIG_DFL)
      sigaction(fatal[i], &ours, NULL);
  }
}

/* Also called in a forked child, whose copy of the lock may be held by nobody. */
void td_open(int fd, const char *path, int64_t origin_ns) {
  for (uint32_t i = 0; i < 256; i++) {
    uint32_t crc = i;
    for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320u ^ (crc >> 1) : crc >> 1;
    crc_table[i] = crc;
  }
  pthread_mutex_init(&lock, NULL);
  if (trace.pid) {
    memset(generations, 0, sizeof generations);
    memset(slots, 0, sizeof slots);
    newer_count = 0;
  }
  memset(&trace, 0, sizeof trace);
  snprintf(trace.path, sizeof trace.path, "%s", path);
  trace.fd = fd;
  trace.pid = getpid();
  trace.size = lseek(fd, 0, SEEK_CUR);
  trace.origin_ns = origin_ns;
  trace.last_record_us = trace.last_progress_us = td_now();
  trace.open = 1;
}

void td_watch(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* the job's signals are not for our thread */
  if (!pthread_create(&thread, NULL, pulse, NULL)) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  watch_signals();
#ifdef __GLIBC__
  on_exit(record_status, NULL);
#endif
}

/* A forked child must neither write to its parent's trace nor wait for its parent's lock. */
void td_forget(void) {
  pthread_mutex_init(&lock, NULL);
  trace.open = 0;
}

/* Getting bytes into the trace file.
 *
 * The file is extended with zeros ahead of need, and records are copied into a shared mapping of
 * its end. They are then in the kernel's page cache, as after a write, and outlive a SIGKILL.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "internal.h"

/* These mirror wire.py and tracefile.py. */
enum { GAVE_UP_OFFSET = 14, BLOCK = 4096, HIGH_DESCRIPTOR = 700 };
enum { MOST_AHEAD = 32 * BLOCK };
enum { CHANGED = ESTALE }; /* by another program, so that it is no longer ours to touch */

static struct {
  int fd, error, open, allocates_ahead;
  dev_t device;
  ino_t inode;
  char path[PATH_MAX];
  int64_t size, allocated; /* the end of the records, and of the file */
  uint8_t last_byte;
  uint8_t *window;
  int64_t window_start;
  size_t window_length;
} file;

static volatile pthread_t copier;
static volatile int is_copying, has_faulted;

int64_t td_size(void) { return file.size; }
int td_error(void) { return file.error; }
int file_is_open(void) { return file.open; }
void file_stop(void) { file.open = 0; }

static int fail(int error) {
  if (!file.error) file.error = error ? error : EIO;
  return file.open = 0;
}

static int is_ours(int fd, struct stat *status) {
  return !fstat(fd, status) && status->st_dev == file.device && status->st_ino == file.inode;
}

/* The job may have closed our descriptor, and the number may now be a file of its own. */
static int own_descriptor(void) {
  struct stat status;
  if (!is_ours(file.fd, &status)) {
    int low = open(file.path, O_RDWR | O_CLOEXEC);
    if (low < 0) return fail(errno);
    if (!is_ours(low, &status)) return close(low), fail(CHANGED);
    file.fd = fcntl(low, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    if (file.fd < 0) file.fd = low;
    else close(low);
  }
  return status.st_size == file.allocated || fail(CHANGED);
}

int file_descriptor(void) { return file.open && own_descriptor() ? file.fd : -1; }

/* A write past this limit raises SIGXFSZ, which the job may not be ignoring. */
static int64_t size_limit(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur > INT64_MAX) return INT64_MAX;
  return (int64_t)limit.rlim_cur;
}

static void unmap(void) {
  if (file.window) munmap(file.window, file.window_length);
  file.window = NULL;
}

static void map_end(void) {
  int64_t page = sysconf(_SC_PAGESIZE);
  unmap();
  file.window_start = (file.size - 1) / page * page;
  file.window_length = file.allocated - file.window_start;
  void *window = mmap(NULL, file.window_length, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd,
                      file.window_start);
  file.window = window == MAP_FAILED ? NULL : window;
}

/* Real zeros, not a hole: a full disk must show here as an error, and not later as SIGBUS. */
static int allocate(int64_t needed) {
  static uint8_t zeros[MOST_AHEAD];
  if (!own_descriptor()) return 0;
  int64_t ahead = file.size / 16 < MOST_AHEAD ? file.size / 16 : MOST_AHEAD;
  int64_t wanted = (needed + ahead) / BLOCK * BLOCK + BLOCK, limit = size_limit();
  if (wanted > limit) wanted = limit / BLOCK * BLOCK;
  int error = EFBIG;
  while (file.allocated < wanted) {
    int64_t left = wanted - file.allocated;
    ssize_t written = pwrite(file.fd, zeros, left < MOST_AHEAD ? left : MOST_AHEAD, file.allocated);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) {
      error = errno;
      break;
    }
    file.allocated += written;
  }
  if (file.allocated < needed) return fail(error);
  map_end();
  return 1;
}

/* Called for SIGBUS. If our copy caused it, the copy is left to finish in memory of no file. */
int file_absorb_fault(void) {
  if (!is_copying || !pthread_equal(copier, pthread_self())) return 0;
  has_faulted = 1;
  return mmap(file.window, file.window_length, PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

/* Byte by byte and in order, so that the file is at every instant a prefix followed by zeros. */
static void copy_parts(const struct iovec *parts, int count, int64_t length) {
  volatile uint8_t *at = file.window + (file.size - file.window_start);
  copier = pthread_self();
  is_copying = 1;
  int is_untouched = at[-1] == file.last_byte && !at[0];
  for (; is_untouched && count--; parts++) {
    const uint8_t *from = parts->iov_base, *end = from + parts->iov_len;
    while (from < end) __atomic_store_n(at++, *from++, __ATOMIC_RELEASE);
  }
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  is_copying = 0;
  if (has_faulted) { /* a copy-on-write file system can run out of space even now */
    if (own_descriptor()) fail(ENOSPC);
  } else if (is_untouched) file.size += length;
  else fail(CHANGED);
}

static void write_parts(struct iovec *parts, int count, int64_t length) {
  if (!own_descriptor()) return;
  if (file.size + length > size_limit()) return (void)fail(EFBIG);
  int64_t at = file.size;
  while (count) {
    ssize_t written = pwritev(file.fd, parts, count, at);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return (void)fail(errno);
    at += written;
    if (at > file.allocated) file.allocated = at;
    for (; count && (size_t)written >= parts->iov_len; count--) written -= parts++->iov_len;
    if (count) *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - written};
  }
  file.size = at;
}

void file_append(struct iovec *parts, int count, int may_copy) {
  if (!file.open) return;
  int64_t length = 0;
  for (int i = 0; i < count; i++) length += parts[i].iov_len;
  uint8_t last_byte = ((uint8_t *)parts[count - 1].iov_base)[parts[count - 1].iov_len - 1];
  /* One zero always remains, by which a reader knows a file that is still being filled. */
  int64_t needed = file.size + length + 1;
  if (file.allocates_ahead && needed > file.allocated && !allocate(needed)) return;
  if (file.window && may_copy) copy_parts(parts, count, length);
  else write_parts(parts, count, length);
  file.last_byte = last_byte;
}

/* Cut the zeros off. Any later record is appended by a write. */
void file_trim(void) {
  file.allocates_ahead = 0;
  unmap();
  if (file.error == CHANGED || file.allocated == file.size || !own_descriptor()) return;
  if (!ftruncate(file.fd, file.size)) file.allocated = file.size;
}

void file_give_up(void) {
  file_trim();
  if (file.error != CHANGED && own_descriptor() && size_limit() > GAVE_UP_OFFSET &&
      pwrite(file.fd, "\1", 1, GAVE_UP_OFFSET) < 0)
    fail(errno);
  file.open = 0;
}

static void adopt(int fd, const char *path) {
  struct stat status;
  unmap();
  snprintf(file.path, sizeof file.path, "%s", path);
  if (fstat(fd, &status) || pread(fd, &file.last_byte, 1, status.st_size - 1) != 1)
    return (void)fail(errno);
  file.device = status.st_dev;
  file.inode = status.st_ino;
  file.size = file.allocated = status.st_size;
}

void file_open(int fd, const char *path, int mapped) {
  file.fd = fd;
  file.error = has_faulted = is_copying = 0;
  file.open = 1;
  file.allocates_ahead = mapped;
  adopt(fd, path);
}

/* Finish a compaction: add what was written past `copied` to `fd`, and make that the trace.
 * Returns an errno, or 0. Unless the sink has failed too, the old file then remains in use. */
int file_replace(int fd, const char *temporary, const char *path, int64_t copied) {
  static char buffer[65536];
  struct stat status;
  if (file_descriptor() < 0) return file.error ? file.error : EBADF;
  while (copied < file.size) {
    size_t left = file.size - copied;
    ssize_t count = pread(file.fd, buffer, left < sizeof buffer ? left : sizeof buffer, copied);
    if (count <= 0) return count ? errno : CHANGED;
    if ((count = write(fd, buffer, count)) < 0) return errno;
    copied += count;
  }
  if (stat(path, &status) || status.st_dev != file.device || status.st_ino != file.inode)
    return ENOENT;
  if (rename(temporary, path)) return errno;
  if (dup3(fd, file.fd, O_CLOEXEC) < 0) fail(errno);
  else adopt(file.fd, path);
  return file.error;
}

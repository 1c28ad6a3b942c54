/* How often each key was used: two generations of a hash table, so that memory stays flat. */
#include <string.h>

#include "internal.h"

enum { REMEMBERED_KEYS = 16384, TABLE_SIZE = 2 * REMEMBERED_KEYS };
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

uint64_t count_use(int group, int key, int device) {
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

void forget_uses(void) {
  if (newer_count) memset(generations, 0, sizeof generations);
  newer_count = 0;
}

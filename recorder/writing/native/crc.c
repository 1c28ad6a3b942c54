/* CRC-32, eight bytes a turn. */
#include "internal.h"

static uint32_t table[8][256];

void crc_prepare(void) {
  for (uint32_t i = 0; i < 256; i++) {
    uint32_t crc = i;
    for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320u ^ (crc >> 1) : crc >> 1;
    table[0][i] = crc;
  }
  for (int row = 1; row < 8; row++)
    for (int i = 0; i < 256; i++)
      table[row][i] = table[0][table[row - 1][i] & 255] ^ (table[row - 1][i] >> 8);
}

uint32_t crc_update(uint32_t crc, const uint8_t *data, size_t length) {
  crc = ~crc;
  for (; length >= 8; data += 8, length -= 8)
    crc = table[7][data[0] ^ (crc & 255)] ^ table[6][data[1] ^ (crc >> 8 & 255)] ^
          table[5][data[2] ^ (crc >> 16 & 255)] ^ table[4][data[3] ^ crc >> 24] ^
          table[3][data[4]] ^ table[2][data[5]] ^ table[1][data[6]] ^ table[0][data[7]];
  while (length--) crc = table[0][(crc ^ *data++) & 255] ^ (crc >> 8);
  return ~crc;
}

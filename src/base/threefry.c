#include "base/threefry.h"

uint64_t stepc_threefry(uint64_t key, uint32_t counter0, uint32_t counter1)
{
    static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    uint32_t keys[3] = {(uint32_t)key, (uint32_t)(key >> 32)};
    keys[2] = keys[0] ^ keys[1] ^ 0x1BD11BDAU;

    uint32_t low = counter0 + keys[0];
    uint32_t high = counter1 + keys[1];
#pragma GCC unroll 5
    for (uint32_t block = 0; block < 5; block++) {
#pragma GCC unroll 4
        for (int round = 0; round < 4; round++) {
            int rotation = rotations[block % 2][round];
            low += high;
            high = (high << rotation | high >> (32 - rotation)) ^ low;
        }
        low += keys[(block + 1) % 3];
        high += keys[(block + 2) % 3] + block + 1;
    }
    return (uint64_t)high << 32 | low;
}

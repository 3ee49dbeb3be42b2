/* Preloaded, this makes any processor copy as AMD's Zen 3 does under glibc 2.36: a byte at a time
 * if the copy is long enough for `rep movsb`, and lands 8 to 31 bytes further into a page. */

#include <stdint.h>
#include <string.h>

enum { PAGE_BYTES = 4096, LEAST_BYTES = 2112, NEAREST = 8, FARTHEST = 31 };

/* Called through a pointer, since a compiler may turn a call of memmove into one of memcpy. */
static void *(*volatile const fast)(void *, const void *, size_t) = memmove;

void *memcpy(void *destination, const void *source, size_t bytes) {
    uintptr_t ahead = ((uintptr_t)destination - (uintptr_t)source) % PAGE_BYTES;
    if (bytes < LEAST_BYTES || ahead < NEAREST || ahead > FARTHEST)
        return fast(destination, source, bytes);
    volatile char *next = destination;
    for (const char *byte = source; bytes > 0; bytes--) *next++ = *byte++;
    return destination;
}

#include "runtime/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static const size_t HUGE_PAGE = (size_t)2 << 20;

/* Even an empty block gets a page, so that NULL always means failure. */
static size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return bytes == 0 ? page : (bytes + page - 1) / page * page;
}

static char *map(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void *stepc_pages_map(size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;
    size_t length = whole_pages(bytes);
    if (length < HUGE_PAGE)
        return map(length);

    /* Only aligned ranges get huge pages, so map more than enough and trim both ends. */
    char *start = map(length + HUGE_PAGE);
    if (!start)
        return NULL;
    size_t head = -(uintptr_t)start % HUGE_PAGE;
    if (head > 0)
        munmap(start, head);
    munmap(start + head + length, HUGE_PAGE - head);
    (void)madvise(start + head, length, MADV_HUGEPAGE); /* Small pages work too. */
    return start + head;
}

void stepc_pages_unmap(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, whole_pages(bytes));
}

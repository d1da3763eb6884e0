/*
 * aged MIB: leaves the free memory in single pages and short runs, as weeks of use do. It touches twice MIB, frees a
 * random half of the pages, and pins the rest so that the kernel cannot compact them. It then prints a line, and waits to
 * be killed. It needs root, and changes no setting.
 */
#define _GNU_SOURCE
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static char *base_pages(size_t length)
{
	char *area = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED || madvise(area, length, MADV_NOHUGEPAGE))
		exit(1);
	return area;
}

int main(int argc, char **argv)
{
	size_t mebibytes = argc == 2 ? atol(argv[1]) : 0, length = mebibytes << 20, kept_bytes = 0, freed_bytes = 0;
	char *kept = base_pages(length), *freed = base_pages(length);
	struct iovec *pieces = calloc(mebibytes, sizeof *pieces);

	while (kept_bytes < length) {
		int keeps = freed_bytes == length || random() % 2;
		size_t *done = keeps ? &kept_bytes : &freed_bytes;

		(keeps ? kept : freed)[*done] = 1;
		*done += getpagesize();
	}
	for (size_t at = 0; at < mebibytes; at++)
		pieces[at] = (struct iovec){kept + (at << 20), 1 << 20};
	int ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});

	if (syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, pieces, mebibytes) || munmap(freed, length))
		return perror("aged"), 1;
	puts("aged");
	fflush(stdout);
	return pause();
}

#include <cstdio>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace shop {
struct Till {
  [[gnu::noinline]] static int nap(int millis) { return usleep(millis * 1000) + 1; }
};
} // namespace shop

// Does what a JIT compiler does: makes code, and names it in a perf map.
static void nap_in_generated_code() {
#ifdef __x86_64__
  // push %rbp; mov %rsp,%rbp; call *%rsi; pop %rbp; ret
  const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
  void *page = mmap(nullptr, sizeof code, PROT_READ | PROT_WRITE | PROT_EXEC,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%p %zx LShop;compiled method\n", page, sizeof code);
  fclose(map);
  reinterpret_cast<void (*)(int, int (*)(int))>(page)(50, shop::Till::nap);
#endif
}

int main(int argc, char **) {
  setbuf(stdout, nullptr);
  puts("ready");
  getchar();
  shop::Till::nap(50 * argc);
  if (argc > 1) {
    nap_in_generated_code();
  }
  puts("done");
  getchar();
}

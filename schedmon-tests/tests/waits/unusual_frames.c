// Waits under frames whose unwinding rules are not the usual ones.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

// Neither inlined, nor cloned under another name.
#define FRAME __attribute__((noipa)) static void
// It keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("")

FRAME nap(volatile char *buffer) {
  (void)buffer;
  usleep(60000);
  STAY;
}

// On x86-64, glibc keeps the return address in a register meanwhile.
FRAME launch(void) {
  if (vfork() == 0) {
    usleep(60000);
    _exit(0);
  }
  wait(0);
  STAY;
}

// On x86-64, its frame is found by an expression that reads the stack.
FRAME realigned(int bytes) {
  _Alignas(128) volatile char aligned[128];
  volatile char variable[bytes];
  aligned[0] = variable[0] = 0;
  nap(aligned);
  STAY;
}

FRAME on_signal(int signal) {
  (void)signal;
  nap(0);
  STAY;
}

FRAME interrupted(void) {
  kill(getpid(), SIGUSR1);
  STAY;
}

FRAME run(void) {
  launch();
  realigned(100);
  interrupted();
  STAY;
}

int main(void) {
  signal(SIGUSR1, on_signal);
  run();
  return 0;
}

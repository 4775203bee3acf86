/* Uses the redirect from eight threads that also fork, in the project of test_library.py. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void reads_frozen(int at, const char *path) {
  char text[16] = "";
  struct stat status;
  int file = openat(at, path, O_RDONLY);
  assert(file >= 0 && read(file, text, sizeof text - 1) > 0 && !strcmp(text, "frozen"));
  assert(fstatat(at, path, &status, 0) == 0 && status.st_size == 6);
  close(file);
}

static void lists_what_was_deleted(void) {
  DIR *folder = opendir(".");
  for (int round = 0; round < 2; round++) {
    int seen = 0;
    errno = 0;
    for (struct dirent *item; (item = readdir(folder));)
      seen += !strcmp(item->d_name, "deleted.py");
    assert(seen == 1 && errno == 0);
    rewinddir(folder);
  }
  reads_frozen(dirfd(folder), "edited.py");
  closedir(folder);
}

/* Up to 5,000 bytes of the pieces that paths are made of. Any answer but a crash will do. */
static void survives_odd_paths(unsigned *seed) {
  static const char *pieces[] = {"/",         "//",      ".",    "..",  "pkg",
                                 "edited.py", "project", "\xff", "gone"};
  char path[5100] = "";
  struct stat status;
  for (int left = rand_r(seed) % 2 ? rand_r(seed) % 8 : rand_r(seed) % 550; left--;)
    strcat(path, pieces[rand_r(seed) % 9]);
  stat(path, &status);
  DIR *folder = opendir(path);
  if (folder) closedir(folder);
  strcat(path, "/none/a.json");
  assert(open(path, O_WRONLY) < 0);
}

static void runs_a_deleted_script(void) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    reads_frozen(AT_FDCWD, "deleted.py");
    /* The shell has no redirect here, so it is enough that it starts and misses the file. */
    close(2);
    execv("./tool.sh", (char *[]){"./tool.sh", NULL});
    _exit(99);
  }
  assert(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != 99);
}

static void *work(void *number) {
  unsigned seed = (uintptr_t)number;
  int file = open("claimed.txt", O_WRONLY | O_APPEND);
  assert(write(file, "x", 1) == 1 && close(file) == 0);
  for (int round = 0; round < 200; round++) {
    reads_frozen(AT_FDCWD, "kept.py");
    reads_frozen(AT_FDCWD, "./pkg/../edited.py");
    reads_frozen(AT_FDCWD, "gone//a.py");
    lists_what_was_deleted();
    survives_odd_paths(&seed);
    if (round % 50 == 0) runs_a_deleted_script();
  }
  return NULL;
}

int main(void) {
  pthread_t threads[8];
  for (uintptr_t n = 0; n < 8; n++) pthread_create(&threads[n], NULL, work, (void *)n);
  for (int n = 0; n < 8; n++) pthread_join(threads[n], NULL);
  puts("ok");
}

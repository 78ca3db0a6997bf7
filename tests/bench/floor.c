/* The least that a submit can cost: its files, its syncs and one spawn, with no work in between.
 * `floor` alone does nothing, `floor NAME` submits below the current directory, and with a further
 * argument it leaves out the syncs. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MUST(call) ({ int result = (call); if (result < 0) err(1, "%s", #call); result; })

static int put(int dir, const char *name, size_t size) {
    static const char bytes[2048];
    int file = MUST(openat(dir, name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    MUST(write(file, bytes, size));
    return file;
}

static int folder(int dir, const char *name) {
    return MUST(openat(dir, name, O_DIRECTORY | O_CLOEXEC));
}

int main(int argc, char **argv) {
    if (argc < 2) return 0;
    const char *id = argv[1];
    const int syncs = argc == 2;
    int active = folder(AT_FDCWD, "active"), drafts = folder(AT_FDCWD, "drafts"), runs = folder(AT_FDCWD, "runs");
    put(active, id, 0);
    put(folder(AT_FDCWD, "held"), id, 0);
    MUST(mkdirat(drafts, id, 0700));
    int draft = folder(drafts, id);
    int synced[] = {put(draft, "plan.json", 1300), put(draft, "env", 600), put(draft, "status.json", 500)};
    for (int i = 0; syncs && i < 3; i++) MUST(sync_file_range(synced[i], 0, 0, SYNC_FILE_RANGE_WRITE));
    put(draft, "facts.jsonl", 40);
    put(draft, "lock", 0);
    put(draft, "runner.log", 0);
    if (posix_spawn(NULL, "/proc/self/exe", NULL, NULL, (char *[]){argv[0], NULL}, environ)) errx(1, "spawn");
    for (int i = 0; syncs && i < 3; i++) MUST(fdatasync(synced[i]));
    if (syncs) MUST(fsync(draft));
    if (syncs) MUST(fsync(active));
    put(AT_FDCWD, "history", 18);
    MUST(renameat(drafts, id, runs, id));
    if (syncs) MUST(fsync(runs));
}

#include "cli/stat/local_programs.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/launch/program_check.h"
#include "stat/proc_path.h"

/* Whether one of the file's entries, which end in `delimiter`, has this start and this word. */
static bool has_entry(pid_t pid, const char *name, char delimiter, const char *start,
                      const char *word)
{
    FILE *file = fopen(proc_path(pid, name).text, "re");
    if (!file)
        return false;
    char *entry = NULL;
    bool is_found = false;
    for (size_t room = 0; !is_found && getdelim(&entry, &room, delimiter, file) > 0;)
        is_found = strncmp(entry, start, strlen(start)) == 0 && strstr(entry, word);
    free(entry);
    fclose(file);
    return is_found;
}

static void read_name(struct local_program *program)
{
    FILE *file = fopen(proc_path(program->pid, "comm").text, "re");
    if (!file)
        return;
    const size_t length = fread(program->name, 1, sizeof program->name, file);
    program->name[length ? length - 1 : 0] = '\0';
    make_printable(program->name);
    fclose(file);
}

/* A program that was given the library and has not loaded it counts too, to explain why. */
static bool inspect(struct local_programs *programs, pid_t pid)
{
    if (pid == getpid())
        return true;
    const struct proc_path executable = proc_path(pid, "exe");
    if (access(executable.text, F_OK) < 0) {
        programs->hidden += errno == EACCES;
        return true;
    }
    const bool is_loaded = has_entry(pid, "maps", '\n', "", LOCAL_FILE);
    if (!is_loaded && !has_entry(pid, "environ", '\0', "LD_PRELOAD=", LOCAL_FILE))
        return true;
    struct local_program program = {.pid = pid};
    if (!is_loaded || program_is_go(executable.text)) {
        program.obstacle = program_obstacle(executable.text);
        program.obstacle = program.obstacle ? program.obstacle : "has not loaded the library";
    }
    read_name(&program);
    if (strcmp(program.name, "sheaf-relay") == 0)
        program.unmarked_state = CONNECTION_RELAYED;
    else if (has_entry(pid, "maps", '\n', "", "/memfd:" CONFINED_NAME))
        program.unmarked_state = CONNECTION_CONFINED;
    return stat_list_append(&programs->list, &program, sizeof program);
}

/* Appends the numbers in a folder of /proc. */
static bool list_numbers(const char *path, struct stat_list *pids)
{
    DIR *folder = opendir(path);
    if (!folder)
        return true;
    bool fits = true;
    for (const struct dirent *entry; fits && (entry = readdir(folder));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        fits = pid <= 0 || stat_list_append(pids, &pid, sizeof pid);
    }
    closedir(folder);
    return fits;
}

static bool list_children(pid_t parent, struct stat_list *pids)
{
    struct stat_list threads = {0};
    bool fits = list_numbers(proc_path(parent, "task").text, &threads);
    for (size_t i = 0; fits && i < threads.count; i++) {
        char name[32];
        snprintf(name, sizeof name, "task/%d/children", ((const pid_t *)threads.items)[i]);
        FILE *children = fopen(proc_path(parent, name).text, "re");
        if (!children)
            continue;
        for (char word[16]; fits && fscanf(children, "%15s", word) == 1;) {
            const pid_t child = (pid_t)strtol(word, NULL, 10);
            fits = stat_list_append(pids, &child, sizeof child);
        }
        fclose(children);
    }
    free(threads.items);
    return fits;
}

bool local_programs_find(struct local_programs *programs, pid_t root)
{
    struct stat_list pids = {0};
    programs->list.count = 0;
    programs->hidden = 0;
    bool fits = root ? stat_list_append(&pids, &root, sizeof root) : list_numbers("/proc", &pids);
    for (size_t i = 0; fits && i < pids.count; i++) {
        const pid_t pid = ((const pid_t *)pids.items)[i];
        fits = inspect(programs, pid) && (!root || list_children(pid, &pids));
    }
    free(pids.items);
    return fits;
}

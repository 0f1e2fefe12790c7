#include "tools/doctor/settings.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Takes a variable out of the environment. *value is NULL if it was unset. */
static weir_status hide(const char *name, char **value)
{
    const char *found = getenv(name);
    *value = found ? strdup(found) : NULL;
    if (found && !*value)
        return WEIR_FAIL_HOST_MEMORY();
    unsetenv(name);
    return WEIR_OK;
}

/* Loads the options as they are with the variable set to value, which may be NULL. */
static void load_with(struct settings *settings, const char *name, const char *value,
                      struct weir_options *options)
{
    if (value)
        setenv(name, value, 1);
    if (weir_options_load(options, NULL) == WEIR_OK)
        return;
    size_t used = strlen(settings->options_error);
    snprintf(settings->options_error + used, sizeof settings->options_error - used, "%s%s", used ? "; " : "",
             weir_last_error());
    unsetenv(name);
}

static weir_status read_options(struct settings *settings)
{
    char *ddp = NULL, *conf = NULL;
    weir_status status = hide("DDP_DISABLE_COMM_MEM", &ddp);
    if (status == WEIR_OK)
        status = hide("WEIR_CONF", &conf);
    weir_options_load(&settings->defaults, NULL);
    settings->after_ddp = settings->defaults;
    load_with(settings, "DDP_DISABLE_COMM_MEM", ddp, &settings->after_ddp);
    settings->options = settings->after_ddp;
    load_with(settings, "WEIR_CONF", conf, &settings->options);
    if (ddp)
        setenv("DDP_DISABLE_COMM_MEM", ddp, 1);
    if (conf)
        setenv("WEIR_CONF", conf, 1);
    free(ddp);
    free(conf);
    return status;
}

/* The first to set a variable wins. */
static weir_status set_variable(struct variable *variable, const char *value, const char *file)
{
    if (variable->value || !value)
        return WEIR_OK;
    variable->value = strdup(value);
    variable->file = file ? strdup(file) : NULL;
    return variable->value && (variable->file || !file) ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

static weir_status read_assignment(struct settings *settings, char *line, const char *path)
{
    line[strcspn(line, "\n")] = '\0';
    char *equals = strchr(line, '=');
    if (!equals || strncmp(line, "NCCL_", strlen("NCCL_")) != 0)
        return WEIR_OK;
    *equals = '\0';
    for (struct variable *variable = settings->variables; variable < settings->variables + VARIABLE_COUNT;
         variable++)
        if (strcmp(variable->name, line) == 0)
            return set_variable(variable, equals + 1, path);
    return WEIR_OK;
}

/* Like NCCL, this passes over a file that it cannot read. */
static weir_status read_file(struct settings *settings, const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return WEIR_OK;
    char *line = NULL;
    size_t capacity = 0;
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && getline(&line, &capacity, file) != -1)
        status = read_assignment(settings, line, path);
    free(line);
    fclose(file);
    return status;
}

static weir_status read_users_file(struct settings *settings)
{
    const char *named = settings->variables[VAR_NCCL_CONF_FILE].value;
    if (named && *named)
        return read_file(settings, named);
    const struct passwd *user = getpwuid(getuid());
    if (!user)
        return WEIR_OK;
    char path[4096];
    snprintf(path, sizeof path, "%s/.nccl.conf", user->pw_dir);
    return read_file(settings, path);
}

weir_status weir_settings_read(struct settings *settings)
{
#define VARIABLE_ENTRY(id) {.name = #id},
    *settings = (struct settings){.variables = {DOCTOR_VARIABLES(VARIABLE_ENTRY)}};
    WEIR_TRY(read_options(settings));
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        WEIR_TRY(set_variable(&settings->variables[i], getenv(settings->variables[i].name), NULL));
    WEIR_TRY(read_users_file(settings));
    return read_file(settings, "/etc/nccl.conf");
}

void weir_settings_destroy(struct settings *settings)
{
    for (size_t i = 0; i < VARIABLE_COUNT; i++) {
        free(settings->variables[i].value);
        free(settings->variables[i].file);
    }
}

struct effective_option weir_settings_option(const struct settings *settings, const char *name)
{
    struct effective_option option = {"", NULL};
    char initial[WEIR_PATH_SIZE] = "", after_ddp[WEIR_PATH_SIZE] = "";
    weir_options_format(&settings->defaults, name, initial, sizeof initial);
    weir_options_format(&settings->after_ddp, name, after_ddp, sizeof after_ddp);
    weir_options_format(&settings->options, name, option.value, sizeof option.value);
    if (strcmp(option.value, after_ddp) != 0)
        option.source = "WEIR_CONF";
    else if (strcmp(after_ddp, initial) != 0)
        option.source = "DDP_DISABLE_COMM_MEM";
    return option;
}

long long weir_settings_number(const struct settings *settings, enum variable_id id, long long unset)
{
    const char *value = settings->variables[id].value;
    if (!value || !*value)
        return unset;
    errno = 0;
    long long number = strtoll(value, NULL, 0);
    return errno ? unset : number;
}

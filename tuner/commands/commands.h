/*
 * The commands of bqtune. Each takes the arguments from its own name on, and returns the exit
 * status. A new command adds a line here and a line to the table in main.c.
 */
#ifndef BQ_TUNER_COMMANDS_COMMANDS_H
#define BQ_TUNER_COMMANDS_COMMANDS_H

int bq_command_run(int argc, char **argv);
int bq_command_export(int argc, char **argv);
int bq_command_query(int argc, char **argv);
int bq_command_merge(int argc, char **argv);
int bq_command_fit(int argc, char **argv);
int bq_command_compare(int argc, char **argv);
int bq_command_report(int argc, char **argv);
int bq_command_slurm(int argc, char **argv);
int bq_command_bench(int argc, char **argv);
int bq_command_shapes(int argc, char **argv);
int bq_command_convert(int argc, char **argv);
int bq_command_devices(int argc, char **argv);
int bq_command_families(int argc, char **argv);
int bq_command_replay(int argc, char **argv);

#endif

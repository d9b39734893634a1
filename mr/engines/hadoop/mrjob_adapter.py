"""The only module that calls or overrides private members of mrjob. Its test lists them."""

from typing import Any, ClassVar

from mrjob.hadoop import HadoopJobRunner, fully_qualify_hdfs_path
from mrjob.job import MRJob

from bulksift.mr.io.hdfs import build_local_uri

_IDENTITY_MAPPER = "org.apache.hadoop.mapred.lib.IdentityMapper"


def get_runner_options(job: MRJob) -> dict[str, Any]:
    """Return the keyword arguments that mrjob would pass to the runner of `job`."""
    return job._runner_kwargs()


class CommandBuilder(HadoopJobRunner):
    """mrjob's runner, used only to build a command line from a job and mrjob.conf.

    mrjob's uploads start a dozen JVMs per job, whereas Hadoop's client uploads the same files during submission.
    """

    default_options: ClassVar[dict[str, Any]] = {}  # override mrjob's defaults; mrjob.conf overrides these

    task_command: list[str]
    has_mapper: bool
    distributed_paths: dict[str, dict[str, str]]

    @property
    def jobconf(self) -> dict[str, Any]:
        """The job's Hadoop properties. Changes to the dictionary apply to `build_arguments`."""
        return self._opts["jobconf"]

    @property
    def task_environment(self) -> dict[str, str]:
        """The tasks' environment variables. Changes to the dictionary apply to `build_arguments`."""
        return self._opts["cmdenv"]

    def get_python_command(self) -> list[str]:
        """Return the command that starts Python on a node."""
        return self._task_python_bin()

    def get_scratch_uri(self, directory_name: str) -> str:
        """Return the fully qualified URI of `directory_name` in mrjob's `hadoop_tmp_dir`."""
        return fully_qualify_hdfs_path(f"{self._opts['hadoop_tmp_dir']}/{directory_name}")

    def build_arguments(
        self, task_command: list[str], has_mapper: bool, distributed_paths: dict[str, dict[str, str]]
    ) -> list[str]:
        """Return the Hadoop Streaming command line. It refers to files that exist until this runner's cleanup.

        `task_command` is the command that a node runs. Unless `has_mapper`, the mapper is Hadoop's IdentityMapper.
        `distributed_paths` maps "file" and "archive" to the paths to distribute, keyed by their names in a task's
        working directory.
        """
        self.task_command = task_command
        self.has_mapper = has_mapper
        self.distributed_paths = distributed_paths

        self._create_setup_wrapper_scripts()
        return self._args_for_streaming_step(0)

    @classmethod
    def _default_opts(cls) -> dict[str, Any]:
        """Override of `HadoopJobRunner._default_opts`: return its defaults, updated with `default_options`."""
        return {**super()._default_opts(), **cls.default_options}

    def _script_args_for_step(self, step_num: int, mrc: str, input_manifest: bool = False) -> list[str]:
        """Override of `HadoopJobRunner._script_args_for_step`: return the task command of step `step_num`.

        This is mrjob's command, inside any `setup` wrapper, with `task_command` instead of the job's script. `mrc`
        (mapper, reducer or combiner) and `input_manifest` are passed to the base method.
        """
        arguments = super()._script_args_for_step(step_num, mrc, input_manifest)
        script_index = arguments.index(self._working_dir_mgr.name("file", self._script_path))
        return [
            *arguments[: script_index - len(self._task_python_bin())],
            *self.task_command,
            *arguments[script_index + 1 :],
        ]

    def _upload_args(self) -> list[str]:
        """Override of `HadoopJobRunner._upload_args`: return the `-files` and `-archives` arguments."""
        arguments = []
        for kind, extra_paths in self.distributed_paths.items():
            paths_by_name = {**self._working_dir_mgr.name_to_path(kind), **extra_paths}
            uris = [
                f"{path if '://' in path else build_local_uri(path)}#{name}"
                for name, path in sorted(paths_by_name.items())
            ]
            arguments += [f"-{kind}s", ",".join(uris)]
        return arguments

    def _hadoop_streaming_commands(self, step_num: int) -> tuple[str, str | None, str | None]:
        """Override of `HadoopJobRunner._hadoop_streaming_commands`: return the commands of step `step_num`.

        These are the mapper, combiner and reducer commands. If `has_mapper` is false, the mapper is Hadoop's
        IdentityMapper.
        """
        mapper, combiner, reducer = super()._hadoop_streaming_commands(step_num)
        return mapper if self.has_mapper else _IDENTITY_MAPPER, combiner, reducer

    def get_hadoop_version(self) -> str:
        """Override of `HadoopJobRunner.get_hadoop_version`: return "3" without querying Hadoop.

        A query would start a JVM per job, and mrjob only checks that the version is not 1.
        """
        return "3"

    def _step_input_uris(self, step_num: int) -> list[str]:
        """Override of `HadoopJobRunner._step_input_uris`: return the input paths unchanged for any `step_num`."""
        return self._input_paths

"""The tables of docs/interface.md, against the code and the running nodes."""

import ast
import re
from dataclasses import fields
from pathlib import Path

import pytest
from rclpy.parameter import parameter_value_to_python

from so106_bringup.cli import COMMANDS
from so106_bringup.nodes import NODES, Options
from so106_ros import topics

PAGE = Path(__file__).parents[2] / "docs" / "interface.md"
ROS_OWN = {"use_sim_time", "start_type_description_service"}


def table(heading):
    """The rows of the first table under a heading, as lists of cells."""
    section = PAGE.read_text(encoding="utf-8").partition(f"# {heading}\n")[2]
    rows = re.search(r"(^\|.*\n)+", section, re.MULTILINE).group().splitlines()[2:]
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


def code(cell):
    return re.findall(r"`([^`]*)`", cell)


@pytest.mark.parametrize(
    ("heading", "role"), [("Inputs", "in"), ("Outputs", "out"), ("Private topics", "internal")]
)
def test_topics(heading, role):
    assert table(heading) == [
        [f"`{topic.name}`", topic.type_name, topic.delivery, topic.meaning]
        for topic in topics.TOPICS
        if topic.role == role
    ]


def test_services():
    rows = [[f"`{row.name}`", row.type_name, row.node, row.meaning] for row in topics.SERVICES]
    assert table("Services") == rows


def test_commands_and_options():
    assert [name for row in table("Commands") for name in code(row[0])] == list(COMMANDS)
    listed = [name for row in table("Starting the stack") for name in code(row[0])]
    assert listed == [option.name for option in fields(Options)]


def ask(rig, node, service, **request):
    return rig.call(topics.parameter_service(node, service), **request)


def test_the_running_nodes_have_the_tables_topics_services_and_parameters(rig):
    prefix = rig.node.get_namespace() + "/"
    documented = {
        (node, name): (default, when == "yes")
        for nodes, names, default, when, _ in table("Parameters")
        for node in ([row.name for row in NODES] if nodes == "all" else nodes.split(", "))
        for name in code(names)
    }
    for row in NODES:
        assert {(row.name, name) for name in row.options} <= set(documented)

    for node in rig.processes.rows:
        names = sorted(set(ask(rig, node, "list_parameters").result.names) - ROS_OWN)
        assert names == sorted(name for its, name in documented if its == node)
        values = ask(rig, node, "get_parameters", names=names).values
        described = ask(rig, node, "describe_parameters", names=names)
        for name, value, descriptor in zip(names, values, described.descriptors, strict=True):
            default, settable = documented[node, name]
            assert settable != descriptor.read_only, name
            is_number = not isinstance(parameter_value_to_python(value), str | bool)
            assert bool(descriptor.floating_point_range or descriptor.integer_range) == is_number
            if name == "realtime":  # The one option that this stack was given.
                assert parameter_value_to_python(value) is False
            elif text := "".join(code(default)):
                text = {"true": "True", "false": "False"}.get(text, text)
                assert ast.literal_eval(text) == pytest.approx(parameter_value_to_python(value)), (
                    name
                )

    def graph(pairs):
        return {
            (name.removeprefix(prefix), re.sub("/(msg|srv)/", "/", kinds[0]))
            for name, kinds in pairs
        }

    def published():
        ours = graph(p for p in rig.node.get_topic_names_and_types() if p[0].startswith(prefix))
        return {row for row in ours if "_action/" not in row[0]}

    ours = (t for t in topics.TOPICS if t is not topics.DIAGNOSTICS and t.role != "teleop")
    wanted = {(t.name, t.type_name) for t in ours}
    rig.wait(lambda: published() >= wanted, "every topic to appear")
    assert published() == wanted
    assert graph(rig.node.get_service_names_and_types()) >= {
        (row.name, row.type_name) for row in topics.SERVICES
    }

from glob import glob

from setuptools import find_packages, setup

NAME = "so106_bringup"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={NAME: ["py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", sorted(glob("launch/*.launch.py"))),
        ("bin", ["bin/so106"]),
    ],
    extras_require={"test": ["pytest"]},
    entry_points={
        "console_scripts": [
            "so106 = so106_bringup.cli:main",
            "teleop = so106_teleop.node:main",
            "actions = so106_bringup.actions.node:main",
        ]
    },
)

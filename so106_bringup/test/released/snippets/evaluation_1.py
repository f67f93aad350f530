from so106_lab.evaluation import Sweep, evaluate

sweep = Sweep({"chunk_length": [1, 10]}, {"task": "follow"}, episodes=2)
results = evaluate(sweep, lambda seen: seen.reference, jobs=1)  # This policy stands still.
print([cell["metrics"]["task_error_m"] for cell in results["cells"]])

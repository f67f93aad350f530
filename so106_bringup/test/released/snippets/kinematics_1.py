from so106_ik import Kinematics, manipulability, pose_from_vector

arm = Kinematics()  # or Kinematics("flange")
pose = pose_from_vector([0.3, 0, 0.3, 0, 1.5, 0])
solution = arm.solve(pose, near=[0, 0, 0, 0, 0, 0])
if solution.status == "ok":
    print(solution.q, solution.fold, manipulability(arm.jacobian(solution.q)[:3]).roundness)

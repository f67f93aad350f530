"""The inside of `so106_ik.tracker`: from Cartesian targets to smooth joint motion.

A follower (`pose_follower`, `path_followers`) lays a path of joint knots inside the `constraints`:
by the closed form where that has a clear answer, and by mink (`differential`) where it has none.
`trajectory` then times the path within the limits. None of this is public.
"""

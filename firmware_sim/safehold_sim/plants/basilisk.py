"""The spacecraft as Basilisk simulates it: its hub, its balanced wheels and its friction law.

The scenario only sets the coefficients of friction and the outside torque as time goes by.
"""

import math
from collections.abc import Sequence

import numpy as np
from Basilisk.architecture import bskLogging, messaging
from Basilisk.simulation import extForceTorque, reactionWheelStateEffector, spacecraft
from Basilisk.utilities import SimulationBaseClass, simIncludeRW

from safehold_sim.plants.hardware import MILLI, Hardware
from safehold_sim.plants.plant import PlantError
from safehold_sim.rotations import angles_of, from_angles

_RPM = math.tau / 60
_MASS_KG = 100.0  # no force acts, so it does not matter


class BasiliskBody:
    def __init__(self, hardware: Hardware, start: Sequence[float], substep_s: float) -> None:
        # It prints warnings on standard output, which is for the result.
        bskLogging.setDefaultLogLevel(bskLogging.BSK_ERROR)
        self._hardware = hardware
        self._substep_ns, self._now_ns = round(substep_s * 1e9), 0
        self._settings: tuple[object, ...] = ()
        # Basilisk holds plain pointers, so each of its objects has to be kept here.
        self._body = body = spacecraft.Spacecraft()
        body.hub.mHub = _MASS_KG
        inertia = hardware.craft.inertia_kg_m2
        body.hub.IHubPntBc_B = ((inertia + inertia.T) / 2).tolist()
        body.hub.sigma_BNInit = _column([x / 4 for x in angles_of(start[:4])])
        body.hub.omega_BN_BInit = _column(start[4:])

        self._factory = simIncludeRW.rwFactory()
        self._wheels = [
            self._factory.create(
                "custom",
                np.array(own.built.axis),
                Js=float(own.built.inertia_kg_m2),
                useMaxTorque=False,  # the hardware limits each command, before the motor's error
                Omega=own.built.first_speed_rad_s / _RPM,
                useRWfriction=True,
                fCoulomb=own.bearing.dry_mNm(0.0, own.built.first_speed_rad_s) * MILLI,
                cViscous=own.bearing.viscous_mNm_s_rad * MILLI,
            )
            for own in hardware.wheels
        ]
        self._drive = reactionWheelStateEffector.ReactionWheelStateEffector()
        self._factory.addToSpacecraft("wheels", self._drive, body)
        self._torques = messaging.ArrayMotorTorqueMsgPayload()
        self._message = messaging.ArrayMotorTorqueMsg().write(self._torques)
        self._drive.rwMotorCmdInMsg.subscribeTo(self._message)
        self._outside = extForceTorque.ExtForceTorque()
        body.addDynamicEffector(self._outside)

        self._simulation = simulation = SimulationBaseClass.SimBaseClass()
        task = simulation.CreateNewTask("substep", self._substep_ns)
        simulation.CreateNewProcess("flight").addTask(task)
        # The body moves up to the present, so the wheels must read their commands before it does.
        for priority, model in enumerate((body, self._outside, self._drive)):
            simulation.AddModelToTask("substep", model, priority)
        try:
            simulation.InitializeSimulation()
        except bskLogging.BasiliskError as error:  # such as for inertias that no body can have
            raise PlantError(f"Basilisk refuses the spacecraft ({error})") from error
        # Running the one task ourselves saves a trip to Basilisk's worker thread at each substep.
        self._run_until = task.TaskData.ExecuteTaskList
        self._run_until(0)
        # Read from the integrator, since in that order the wheels' messages are a substep old.
        self._attitude, self._rates, self._speeds = map(
            body.dynManager.getStateObject,
            (
                body.hub.nameOfHubSigma,
                body.hub.nameOfHubOmega,
                self._drive.nameOfReactionWheelOmegasState,
            ),
        )
        self._read()

    def _read(self) -> None:
        angles = [4 * x for (x,) in self._attitude.getState()]
        attitude = from_angles(angles)
        self.motion = [*attitude, *(x for (x,) in self._rates.getState() + self._speeds.getState())]

    def friction_mNm(self, wheel: int, time_s: float) -> float:
        return float(-self._wheels[wheel].frictionTorque / MILLI)

    def kick(self, rate: Sequence[float]) -> None:
        self._rates.setState(_column(np.add(self.motion[4:7], rate).tolist()))
        self._read()

    def move(self, time_s: float, motors_mNm: Sequence[float]) -> None:
        bearings = [wheel.bearing for wheel in self._hardware.wheels]
        frictions = [
            (one.dry_mNm(time_s, speed) * MILLI, one.viscous_mNm_s_rad * MILLI)
            for one, speed in zip(bearings, self.motion[7:], strict=True)
        ]
        motors = [motor * MILLI for motor in motors_mNm]
        outside = [torque * MILLI for torque in self._hardware.outside_mNm(time_s)]
        # Setting these costs more than a substep, and they seldom change within a period.
        if (settings := (frictions, motors, outside)) != self._settings:
            self._settings = settings
            for wheel, friction in zip(self._wheels, frictions, strict=True):
                wheel.fCoulomb, wheel.cViscous = friction
            self._torques.motorTorque = motors
            self._message.write(self._torques, self._now_ns)
            self._outside.extTorquePntB_B = _column(outside)
        self._now_ns += self._substep_ns
        self._run_until(self._now_ns)
        self._read()


def _column(values: Sequence[float]) -> list[list[float]]:
    return [[x] for x in values]

"""The spacecraft as Basilisk simulates it: its hub, its balanced wheels and its friction law.

The scenario only sets the coefficients of friction and the outside torque as time goes by.
"""

import math
from collections.abc import Sequence

import numpy as np
from Basilisk.architecture import bskLogging, messaging
from Basilisk.simulation import extForceTorque, reactionWheelStateEffector, spacecraft
from Basilisk.utilities import SimulationBaseClass, simIncludeRW

from safehold_sim.plants.hardware import MILLI, SUBSTEPS, Hardware
from safehold_sim.plants.plant import PlantError, WheelState

_RPM = math.tau / 60
_MASS_KG = 100.0  # no force acts, so it does not matter


class BasiliskPlant:
    def __init__(self, hardware: Hardware, start: Sequence[float], period_s: float) -> None:
        # It prints warnings on standard output, which is for the result.
        bskLogging.setDefaultLogLevel(bskLogging.BSK_ERROR)
        self._hardware, self._period_s, craft = hardware, period_s, hardware.craft
        directions = np.array([[*wheel.axis, 0, 0][:3] for wheel in hardware.wheels])
        self._substep_ns, self._now_ns = round(period_s * 1e9 / SUBSTEPS), 0
        self._settings: tuple[list[float], ...] = ()
        # Basilisk holds plain pointers, so each of its objects has to be kept here.
        self._body = body = spacecraft.Spacecraft()
        body.hub.mHub = _MASS_KG
        # Its inertia counts the wheels' spin inertia in, and the scenario's does not.
        spinning = craft.wheel_inertia_kg_m2 * directions.T @ directions
        body.hub.IHubPntBc_B = (np.diag(np.resize(hardware.inertias_kg_m2, 3)) + spinning).tolist()
        body.hub.sigma_BNInit = _column([math.radians(x) / 4 for x in start[0::2]])
        body.hub.omega_BN_BInit = _column([math.radians(x) for x in start[1::2]])

        self._factory = simIncludeRW.rwFactory()
        self._wheels = [
            self._factory.create(
                "custom",
                direction,
                Js=float(craft.wheel_inertia_kg_m2),
                u_max=craft.motor_limit_mNm * MILLI,
                Omega=own.first_speed_rad_s / _RPM,
                useRWfriction=True,
                fCoulomb=own.bearing.dry_mNm(0.0, own.first_speed_rad_s) * MILLI,
                cViscous=own.bearing.viscous_mNm_s_rad * MILLI,
            )
            for own, direction in zip(hardware.wheels, directions, strict=True)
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

    @property
    def states(self) -> list[float]:
        rows = zip(self._attitude.getState(), self._rates.getState(), strict=True)
        every = [math.degrees(x) for (sigma,), (rate,) in rows for x in (4 * sigma, rate)]
        return every[: 2 * len(self._hardware.inertias_kg_m2)]

    @property
    def wheels(self) -> list[WheelState]:
        return [
            WheelState(speed, -wheel.frictionTorque / MILLI, own.powered(self._now_ns / 1e9))
            for own, wheel, (speed,) in zip(
                self._hardware.wheels, self._wheels, self._speeds.getState(), strict=True
            )
        ]

    def aim(self, setpoint: Sequence[float]) -> None:
        """Nothing here depends on where space's axes point, so they are the set-point's."""
        errors = self._hardware.errors_from(setpoint, self.states[0::2])
        self._attitude.setState(_column([math.radians(x) / 4 for x in errors]))

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[list[float]]:
        speeds = [speed for (speed,) in self._speeds.getState()]
        substeps = self._hardware.start_period(time_s, self._period_s, speeds, actuators)
        for own, wheel in zip(self._hardware.wheels, self._wheels, strict=True):
            wheel.cViscous = own.bearing.viscous_mNm_s_rad * MILLI
        return [self._substep(motors) for motors in substeps]

    def _substep(self, motors_mNm: Sequence[float]) -> list[float]:
        time_s, wheels = self._now_ns / 1e9, self._hardware.wheels
        speeds = zip(wheels, self._speeds.getState(), strict=True)
        dry = [own.bearing.dry_mNm(time_s, speed) * MILLI for own, (speed,) in speeds]
        motors = [
            motor * MILLI if own.powered(time_s) else 0.0
            for own, motor in zip(wheels, motors_mNm, strict=True)
        ]
        outside = [torque * MILLI for torque in self._hardware.outside_mNm(time_s)]
        # Setting these costs more than a substep, and they seldom change within a period.
        if (settings := (dry, motors, outside)) != self._settings:
            self._settings = settings
            for wheel, friction in zip(self._wheels, dry, strict=True):
                wheel.fCoulomb = friction
            self._torques.motorTorque = motors
            self._message.write(self._torques, self._now_ns)
            self._outside.extTorquePntB_B = _column(outside)
        self._now_ns += self._substep_ns
        self._run_until(self._now_ns)
        return self.states


def _column(values: list[float]) -> list[list[float]]:
    """Three rows. An axis that the mission does not have stays at rest."""
    return [[x] for x in (*values, 0.0, 0.0)[:3]]

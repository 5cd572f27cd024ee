/** The protocol between a `ServerProcess` and the module that it preloads into its child. */

/** Longer than a node takes to flush its queues on a busy machine. */
export const STOP_TIMEOUT_MS = 10_000

/** Carries the initial unreachable ports, which must apply before the program's first line runs. */
export const UNREACHABLE_VARIABLE = 'CHAINMESH_TESTKIT_UNREACHABLE'

/** A new list of unreachable ports. The child echoes the message once it applies. */
export interface PartitionUpdate {
  testkitUpdateId: number
  unreachable: number[]
}

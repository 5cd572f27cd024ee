/** The stateless checks. The store loads this module on each of its worker threads. */
import { verifyBlock } from '../block.js'
import { Schedule } from '../schedule.js'
import { verifyTransfer } from '../transfer.js'
import type { ScheduleInit } from '../schedule.js'
import type { Verifier } from '@chainmesh/store'

export interface VerifierParams {
  network: Uint8Array
  schedule: ScheduleInit
  /** A counter of verified transfers, in memory that all threads share. */
  verifiedCount: BigUint64Array
}

export default function createVerifier({ network, schedule: init, verifiedCount }: VerifierParams): Verifier {
  const schedule = new Schedule(init)
  return {
    verifyTx(tx) {
      Atomics.add(verifiedCount, 0, 1n)
      return verifyTransfer(tx, network)
    },
    verifyBlock: block => verifyBlock(block, network, schedule)
  }
}

/** The entry point of each worker thread. */
import { asBuffer, ChainmeshError, unpackItems } from '@chainmesh/core'
import { workerData } from 'piscina'
import { loadVerifier, runChecks } from './run-checks.js'
import type { VerifierMethod, VerifyResults, ModuleSource } from './run-checks.js'

export interface VerifyTask {
  check: VerifierMethod
  packed: Uint8Array
}

/** An error that is thrown across threads loses its class and its code, so a `ChainmeshError` is returned as data. */
export type VerifyTaskResult = VerifyResults | { code: string; message: string }

const verifier = await loadVerifier(workerData as ModuleSource)

export default async function runTask({ check, packed }: VerifyTask): Promise<VerifyTaskResult> {
  try {
    return await runChecks(verifier, check, unpackItems(asBuffer(packed), Infinity))
  } catch (error) {
    if (error instanceof ChainmeshError) return { code: error.code, message: error.message }
    throw error
  }
}

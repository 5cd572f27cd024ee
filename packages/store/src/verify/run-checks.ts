import { asError, ChainmeshError, invalid, printable } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import { parseRuleResult } from '../rule-results.js'
import { requireVerifier } from '../rule-validation.js'
import { parseVerifyTxResult } from './verified-values.js'
import type { Invalid, MaybePromise } from '@chainmesh/core'
import type { Verifier, VerifierFactory } from './types.js'
import type { EncodedValue, VerifyTxResult } from './verified-values.js'

export type VerifierMethod = keyof Verifier

/** The items that failed or gave a value, by index, lowest first. */
export type VerifyResults = Array<[index: number, result: Invalid | EncodedValue]>

/**
 * The verdict for an item that a stateless rule cannot decode. An exception from such a rule means that the item is
 * invalid.
 */
export function createMalformedVerdict(itemKind: 'block' | 'header' | 'transaction', error?: unknown): Invalid {
  const detail = error === undefined ? '' : `: ${printable(asError(error).message)}`
  return invalid('MALFORMED', `cannot decode the ${itemKind}${detail}`)
}

export function runTxCheck(verifier: Verifier, tx: Uint8Array): VerifyTxResult {
  let result
  try {
    result = verifier.verifyTx!(tx)
  } catch (error) {
    return createMalformedVerdict('transaction', error)
  }
  return parseVerifyTxResult(result)
}

export function runBlockCheck(verifier: Verifier, block: Uint8Array): MaybePromise<Invalid | undefined> {
  let result
  try {
    result = verifier.verifyBlock!(block)
  } catch (error) {
    return toMalformedBlock(error)
  }
  return isThenable(result)
    ? Promise.resolve(result).then(parseBlockResult, toMalformedBlock)
    : parseBlockResult(result)
}

function parseBlockResult(result: Invalid | undefined | void): Invalid | undefined {
  return parseRuleResult('verifyBlock', result, ['invalid'])
}

function toMalformedBlock(error: unknown): Invalid {
  return createMalformedVerdict('block', error)
}

/** Checks `items` in order, until `shouldStop` returns true for the number that are done. */
export async function runChecks(
  verifier: Verifier,
  methodName: VerifierMethod,
  items: readonly Uint8Array[],
  shouldStop?: (doneCount: number) => boolean
): Promise<VerifyResults> {
  const runCheck = methodName === 'verifyTx' ? runTxCheck : runBlockCheck
  const results: VerifyResults = []
  for (let index = 0; index < items.length && shouldStop?.(index) !== true; index++) {
    const pendingResult = runCheck(verifier, items[index]!)
    const result = pendingResult instanceof Promise ? await pendingResult : pendingResult
    if (result !== undefined) results.push([index, result])
  }
  return results
}

export interface ModuleSource {
  url: string
  params: unknown
}

export async function loadVerifier({ url, params }: ModuleSource): Promise<Verifier> {
  const module = (await import(url)) as { default: VerifierFactory }
  if (typeof module.default !== 'function') {
    throw new ChainmeshError('BAD_RULES', `the default export of verify.module ${url} must be a function`)
  }
  return requireVerifier(await module.default(params))
}

import { once } from 'node:events'
import { globSync } from 'node:fs'
import { Worker } from 'node:worker_threads'
import { SharedInput } from './shared-input.js'

const ROOT_URL = new URL('../../', import.meta.url)

/** Makes a small input that causes a large allocation fail. */
const MAX_HEAP_MIB = 512

const findTargetModules = () =>
  globSync('packages/*/test/fuzz/targets.js', { cwd: ROOT_URL })
    .sort()
    .map(path => new URL(path, ROOT_URL).href)

/**
 * Fuzzes each target whose name includes `nameFilter`, until it reaches `maxCpuMs` or `maxInputs`, and returns the
 * statistics by target name. An error has the properties `targetName`, `inputNumber`, `input` and `cause`.
 */
export async function runFuzzer({
  seed,
  maxCpuMs = Infinity,
  maxInputs = Infinity,
  nameFilter = '',
  moduleUrls = findTargetModules(),
  hangTimeoutMs = 60_000
}) {
  const sharedInput = new SharedInput()
  const worker = new Worker(new URL('worker.js', import.meta.url), {
    workerData: { moduleUrls, seed, nameFilter, maxCpuMs, maxInputs, sharedBuffer: sharedInput.sharedBuffer },
    resourceLimits: { maxOldGenerationSizeMb: MAX_HEAP_MIB }
  })
  let statsByTarget
  worker.on('message', message => {
    statsByTarget = message
  })
  let lastWriteCount = 0
  const watchdog = setInterval(() => {
    if (lastWriteCount > 0 && sharedInput.writeCount === lastWriteCount)
      worker.emit('error', new Error(`the worker hung for ${hangTimeoutMs} ms (hangTimeoutMs)`))
    lastWriteCount = sharedInput.writeCount
  }, hangTimeoutMs)
  try {
    await once(worker, 'exit')
    if (statsByTarget === undefined) throw new Error('the worker exited with an unsettled promise')
    return statsByTarget
  } catch (cause) {
    const { targetName, inputNumber, input } = sharedInput.read()
    throw Object.assign(
      new Error(`target "${targetName}" failed at input ${inputNumber} of seed ${seed}: ${cause.message}`, { cause }),
      { targetName, inputNumber, input }
    )
  } finally {
    clearInterval(watchdog)
    await worker.terminate()
  }
}

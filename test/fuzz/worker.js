/**
 * Runs the fuzz targets in a worker thread, so that `fuzzer.js` can detect a hang.
 *
 * A target module exports `createTargets({ teardown })`, which returns its targets by name. A target has valid
 * `samples`, a `mutateInput` from `mutators.js`, and `runInput(input)`. To reject an input, `runInput` returns false or
 * throws an error with one of the target's `rejectionCodes`.
 */
import { parentPort, workerData } from 'node:worker_threads'
import { hasCode } from '@chainmesh/core'
import { MAX_INPUT_BYTES } from './mutators.js'
import { createFuzzRng } from './rng.js'
import { SharedInput } from './shared-input.js'

/** CPU time does not depend on machine load. Parsing the longest input as JSON takes about half of this limit. */
const MAX_INPUT_CPU_MS = 1000

/** Short accepted inputs are added to the corpus, and mutated further. */
const MAX_CORPUS_SIZE = 256
const MAX_CORPUS_INPUT_BYTES = 4096

const { moduleUrls, seed, nameFilter, maxCpuMs, maxInputs, sharedBuffer } = workerData
const sharedInput = new SharedInput(sharedBuffer)

class TargetRunner {
  stats = { inputCount: 0, acceptedCount: 0, cpuMs: 0, slowestMs: 0 }
  #rng = createFuzzRng(seed)
  #corpus = []
  #target
  #samples

  constructor(name, target) {
    this.name = name
    this.#target = target
    this.#samples = target.samples.map(sample => Buffer.from(sample))
  }

  /** Mutations of a rejected sample would not reach the later stages of the decoder. */
  async checkSamples() {
    for (const [index, sample] of this.#samples.entries())
      if (!(await this.#runInput(sample))) throw new Error(`samples[${index}] was rejected, but must be valid`)
  }

  async runMutatedInputs() {
    const { stats } = this
    const startCpuMs = getCpuMs()
    while (stats.inputCount < maxInputs && stats.cpuMs < maxCpuMs) {
      await this.#runIteration()
      stats.cpuMs = getCpuMs() - startCpuMs
    }
  }

  #generateInput() {
    const rng = this.#rng
    const pickInput = () =>
      rng.pickElement(this.#corpus.length === 0 || rng.nextBoolean(1 / 2) ? this.#samples : this.#corpus)
    let input = pickInput()
    do input = Buffer.from(this.#target.mutateInput(input, rng, pickInput()).subarray(0, MAX_INPUT_BYTES))
    while (rng.nextBoolean(1 / 3))
    return input
  }

  async #runIteration() {
    const { stats } = this
    const input = this.#generateInput()
    stats.inputCount++
    const startCpuMs = getCpuMs()
    const isAccepted = await this.#runInput(input)
    const elapsedMs = getCpuMs() - startCpuMs
    if (elapsedMs > MAX_INPUT_CPU_MS)
      throw new Error(`the input took ${Math.round(elapsedMs)} ms of CPU time, above the limit of ${MAX_INPUT_CPU_MS}`)
    stats.slowestMs = Math.max(stats.slowestMs, elapsedMs)
    if (!isAccepted) return
    stats.acceptedCount++
    if (input.length > MAX_CORPUS_INPUT_BYTES) return
    const corpus = this.#corpus
    corpus[corpus.length < MAX_CORPUS_SIZE ? corpus.length : this.#rng.nextIndex(MAX_CORPUS_SIZE)] = input
  }

  /** Returns whether the target accepted `input`. */
  async #runInput(input) {
    const { runInput, rejectionCodes = [] } = this.#target
    sharedInput.write(this.name, this.stats.inputCount, input)
    try {
      return (await runInput(input)) !== false
    } catch (error) {
      if (rejectionCodes.some(code => hasCode(error, code))) return false
      throw error
    }
  }
}

function getCpuMs() {
  const { user, system } = process.cpuUsage()
  return (user + system) / 1000
}

await using teardowns = new AsyncDisposableStack()
const runners = []
for (const moduleUrl of moduleUrls) {
  const { createTargets } = await import(moduleUrl)
  const targets = await createTargets({ teardown: callback => teardowns.defer(callback) })
  for (const [name, target] of Object.entries(targets))
    if (name.includes(nameFilter)) runners.push(new TargetRunner(name, target))
}
for (const runner of runners) await runner.checkSamples()
for (const runner of runners) await runner.runMutatedInputs()
parentPort.postMessage(Object.fromEntries(runners.map(({ name, stats }) => [name, stats])))

import assert from 'node:assert/strict'
import test from 'ava'
import * as fc from 'fast-check'
import { emitGuarded } from '../dist/events.js'
import * as browser from '../dist/platform/browser.js'
import * as node from '../dist/platform/node.js'

test("the browser's functions give the same results as Node's", async t => {
  t.deepEqual(Object.keys(browser), Object.keys(node))
  const hexText = fc.oneof(fc.stringMatching(/^[0-9a-fA-F]*$/), fc.stringMatching(/^[0-9aFx İ]{0,4}$/))
  const getResults = (platform, bytes, other, text) => {
    const [decodedBytes, copy] = [new Uint8Array(text.length >>> 1), new Uint8Array(bytes.length)]
    platform.writeLatin1(platform.readLatin1(bytes), copy)
    return [
      platform.writeHex(text, decodedBytes) && decodedBytes,
      copy,
      platform.readLatin1(bytes, 1, 9000),
      platform.toHex(platform.concatPooled([bytes, other])),
      [platform.equalBytes(bytes, other), platform.equalBytes(bytes, copy)],
      platform.digestSha256(bytes),
      platform.getUtf8Length(text)
    ]
  }
  const checkResults = (...inputs) => assert.deepEqual(getResults(browser, ...inputs), getResults(node, ...inputs))
  const examples = [[Uint8Array.from({ length: 20_000 }, (_, index) => index), new Uint8Array(), '']]
  await fc.assert(fc.property(fc.uint8Array(), fc.uint8Array({ maxLength: 1 }), hexText, checkResults), {
    seed: 1,
    examples
  })
})

test("the browser's emitter removes a listener from once, and survives one that throws", t => {
  const [emitter, calls] = [new browser.EventEmitter(), []]
  const removedListener = () => calls.push('removed')
  emitter.once('event', removedListener).off('event', removedListener)
  emitter.once('event', value => calls.push(`once ${value}`))
  emitter.on('event', () => assert.fail('thrown'))
  emitter.on('event', value => calls.push(`on ${value}`))
  for (const value of [1, 2]) emitGuarded(emitter, 'event', [value], ({ message }) => calls.push(message))
  t.deepEqual(calls, ['once 1', 'thrown', 'on 1', 'thrown', 'on 2'])
})

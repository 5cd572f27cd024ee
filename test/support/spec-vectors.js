/** Reads docs/spec/test-vectors.json, which the Python peer checks too. */
import { fromJson, toBinary } from '@bufbuild/protobuf'
import vectorGroups from '../../docs/spec/test-vectors.json' with { type: 'json' }

export const fromHex = hex => Uint8Array.fromHex(hex)

/** Takes bytes, or the parts of a message. */
export const joinAsHex = parts => Buffer.concat([parts].flat()).toString('hex')

export function getVectors(group, predicate = () => true) {
  const vectors = vectorGroups[group]?.filter(predicate) ?? []
  if (vectors.length === 0) throw new Error(`no test vector matches in the group '${group}'`)
  return vectors
}

/** Checks the vectors of `schema` against it, and that they survive `reencode`: a node's decoder, then its encoder. */
export function checkMessageVectors(t, schema, reencode) {
  for (const { name, json, hex } of getVectors('messages', ({ type }) => type === schema.typeName)) {
    t.is(joinAsHex(toBinary(schema, fromJson(schema, json))), hex, name)
    t.is(joinAsHex(reencode(fromHex(hex))), hex, name)
  }
}

/* The digests of the image formats are those of the 1bit engine's own converters. Cases that need
 * rule B, which those lack, were checked by decoding the image with them. */
#include "support/ternary_digests.h"

#include "base/checked.h"
#include "base/checksum.h"

const ternary_digests ternary_case_digests[TERNARY_CASES] = {
    {
        /* smallest */
        .codes = "8f4758354f633dffe5a9c9e38e2fc1269aab3c0d6e8dc21600df35253ad89596",
        .scales = "4994f519d3fafa457e68b82bdda632c1d2aa3b0c8970b1e2985e4cc0ad750350",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "93053c9e12c3e3bd5cc840374dcd7fa7b660b9facebc1e1cf8e9d9d233486b2b",
                [NPK_TERNARY_PQ2_0] =
                    "8ec23aa553602a31d0c7068fc6211f8d8829d58d97a2aae69f7448d2dd2f64f3",
                [NPK_TERNARY_Q2_0] =
                    "1c46be803360ead0805d9e743e6850cef50715dddbd61918bf54107db6f110b7",
            },
        .t2 = "da8ce0795e38f65c3f66de83503fc738d630e3c539a888619dbc770672019072",
        .floats = "9d64ad5f07d6e3f7ba8502d7277430c2251765d2416c7335e509c221548da939",
        .images =
            {
                [NPK_T2S1] = "ef05dc920d52723f277527d7359065469418434306e33502b2794924e28d7c6e",
                [NPK_T2S2] = "c0280c148cd14f1e4f287c40f8e8cb628ff66632f121248a9bb1fb2f3792b320",
                [NPK_PB16I] = "c684c1a8ad2f64cdb285a98ffe84b1220ffb1a0171993a1d8edecc6d728de9fd",
            },
        .ref = "bee05a9d44edadcc1633297ff0089981f9312989768fcd9ae6cbd5e4007af506",
    },
    {
        /* negative */
        .codes = "41a70b791e4a12438694e99d7ff28bad76f96dd45cf2a08bc1ef57357ab55937",
        .scales = "555cae9cfdcba366aed4e6d5c86f0adcfa38b6f0ad039540e9048b4713ceaf03",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "b082cf548fa526bc055e6e32d538149b48260c336ad9785ff363b048f8518ed2",
                [NPK_TERNARY_PQ2_0] =
                    "48a6e5dc44f3f8182158f76678695d310f5e555006ab5fcca38294c53e3e6df2",
                [NPK_TERNARY_Q2_0] =
                    "b33b76d170566dd7ee35c08f41063dc45b2a6db68da5348cdb0e0711257fb6d6",
            },
        .t2 = "e340c7fd919b3843cfee14424b6d4e211b68f5354c7fc115bf7320567e22a47b",
        .floats = "35be9f0b9f50f49644c771015a2e011f84b8aa285bb4c4017b81bae29189b431",
        .images =
            {
                [NPK_T2S1] = "1ba5c88937f63edf45e923ef360142a3a025de83e5215c26f9d6f19b4ee05d9f",
                [NPK_T2S2] = "da523f56a1e26441b3a530d110a6edc3b0550202b358f1ab3942fde9686b5928",
                [NPK_PB16I] = "c6c19e46b71ad4026021d700c277a3083167db5ec0feb4a71ed182e718d4eb34",
            },
        .ref = "218c7366f3e8369f30882194d68e677dcf150c8c8e38d0b34f59930e6f6ebeff",
    },
    {
        /* subnormal */
        .codes = "b0e458cb4151c63870037b860919b03ce6cdad1ae1309571606e03e9b3dd53f0",
        .scales = "02ae057746910ff484756fb02fa3414e33da82b1bb63cee1af9c244d11f4f7a0",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "c97313f8b709be3b93308f7af82bffcb2d9a45163b4d23dc66f5c9dd9b05d477",
                [NPK_TERNARY_PQ2_0] =
                    "0eb03a57063aba64ba99bd11f71b38600f6275079043f5f0ff3e0007b09d0ded",
                [NPK_TERNARY_Q2_0] =
                    "585fb1937b421062c5b7bd65819efc0ddde8cc001de60b06b883f62db3aa272c",
            },
        .t2 = "5b185eb9c4d90b9ce9e4441fa04d200ec3a7b44927bb7d78e1684b9df40c2f70",
        .floats = "e5672066625f68b719383666388e294e980209da5cbf42b266cf1cd958e6d52d",
        .images =
            {
                [NPK_T2S1] = "35554a39018019d002fcef96f2594de944e9f159ff61bc44597c024659c9e93e",
                [NPK_T2S2] = "22806bca11114c7508dc137291c0598a8f3666b3bf933aa186f8ad3111995454",
                [NPK_PB16I] = "d677e2e77f853615c9485cdf325365bdc3b14c0b3bdb145644b8556f37ac7786",
            },
        .ref = "7a11b48b831d38383b68574ac7789df0efc0067f666ebe895cac31db87500f80",
        .t2_from_image = "0b5d319b777d33feb488c356ea6ca68adebccbcdadd0750011268cc3e2c0dbc9",
    },
    {
        /* paired */
        .codes = "e1dff37f76a7884094ad732259329f7737736642b88c3f29aae99aaf41d37106",
        .scales = "a9eb6c69a14c2b3be104bf82b3fea54563669e2d286d04e969c956485e2d59a1",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "f36cc99d81d20711fe06a42ff87be5818b796274c6c2acab2e47b24da970ca12",
                [NPK_TERNARY_PQ2_0] =
                    "4f7d460ae0e673877d7051f06b7b2d00af7cfd10d1fb59721006c75aec72e05d",
                [NPK_TERNARY_Q2_0] =
                    "76b22354994c6eea015d92e97a2022712bdbca78a7d606e632c1891e9d208aaa",
                [NPK_TERNARY_TQ1_0] =
                    "ac6577eaa0e6aa4f282e5a1dd075cf193d7ba50ef9efe631db20236e29a61b5f",
                [NPK_TERNARY_TQ2_0] =
                    "3d09d3c313ef4550455e64337ba516ace20886e0453c6e4754017f3b0bcf6c16",
            },
        .t2 = "c32e5b7335c1dc3ee36b30595d52eaf891c6488d3198d444644c3344153198f9",
        .floats = "ce1366bf5c3f8f6dff6067baff56fae83923292d01fffda7e944526a63c6413e",
        .images =
            {
                [NPK_T2S1] = "fbb29e8c2c8605915d021f00e8225e9addabe19cbf568606fc370a07a1159d2d",
                [NPK_T2S2] = "4014cb7769e1e2bc5fd0397837647634380c08f41dc01ddf708514f62082ae71",
                [NPK_PB16I] = "c17788fc34334fb4d54e512b24e083dce084f321fea7dc1e633d05e486019921",
            },
        .ref = "84fe647a17d7a93f99ed1ec3719d3b5d5969abc58b602af4422d4976870cc11d",
    },
    {
        /* pad_both */
        .codes = "b12a6b9eac0da1e15c92e4709a68c4f43eb2d0739b030dde88ce4fb0aa014f3f",
        .scales = "f75099ab3cbacc53bdc659791bb0860dd4a5bc2b0a45ff8801dbda05c1f4cfb8",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "cb87cb8a435a628cf8e7bd4676f61fb1876482ced191ee94e16c9a272576f93e",
                [NPK_TERNARY_PQ2_0] =
                    "9ed95e890aa402422c30f123328374701b8d3096dab563dc174ee46682f93238",
                [NPK_TERNARY_Q2_0] =
                    "46fe3df06066be89d5610b80ab44da1fa5edc173c79a3213e17a1e27aaa3d0fd",
            },
        .t2 = "50db420a07e226e73de501dca089447244011289d99e53277f4e9ff564340c20",
        .floats = "3838415da57bec24b7268ba84c5feb1a368591e7a653973a823b958bea1ad8e2",
        .refusal = "no image geometry",
    },
    {
        /* pad_rows */
        .codes = "25e57368130dd20ea37c97429afd4e5c7a1ccacdf95afc3e0ddcacfd9050a8d5",
        .scales = "0f0f10cf35b1e475706f345ca6c420f6b79c63fe853b5d8a58930903964b44c1",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "0af85bb6b85fd5e0d624dd184845d5c536bce2d41c5dcd939ab548bd5b6a5a5d",
                [NPK_TERNARY_PQ2_0] =
                    "83954c76232c248d0df606841acd6d0c4f34284c2d023445bb97ef14a0ba9e5d",
                [NPK_TERNARY_Q2_0] =
                    "2c50c2a165f9cf7cb4c399b8a7d6f097bd3be6661cc17328e21e6b2ddd223f0e",
            },
        .t2 = "7377dee4ff0040d67980012a2d0e6e45266a2bb28924b48235ef44e7c7bd6f6c",
        .floats = "f3553e6fcc2a243020f4cea0f9cf821a1026b72112402b7ce778428a95b8e851",
        .images =
            {
                [NPK_T2S1] = "c5d38f3698207d7e885761797a112a4b4f4324e1a3b5579657a31d0f7513b406",
                [NPK_T2S2] = "2e1849036adb1a1554a4d29d0aca21d74881e546ead86093e00da7f06b3f80f2",
                [NPK_PB16I] = "fd329a7d656dbed28276f4b9155e5ad0e35296df51f97fdc2b0eea407f0bf8bb",
            },
        .ref = "39eb2888ebffc50e2c156dca67b4ee3f470664c152d3a7473035b73a1b29f497",
    },
    {
        /* pad_k */
        .codes = "6cad7d32431fff991c56f2c8f320a4b444afa6249763ef1eb86cb97616a28dc1",
        .scales = "2fdb500df48f6c77e21727357532f653366c2a0eec83fffe1232ae8f22342c69",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "9bbb7fca416e1f3e2ea13199d35d13c1a982503600ad3c6c872cd58a1a25d175",
                [NPK_TERNARY_PQ2_0] =
                    "b75be162cd722f79c70a97e46d692a0062a500a25ca6af2b98517d30c25ff8fa",
                [NPK_TERNARY_Q2_0] =
                    "6376283dbd94f35453e71865087ed468e0d0681266aa68e391958ec346d95676",
            },
        .t2 = "a2b9298c7bd7dd4160f54f182a1cac384cb31fc2919372c543f3a4feb573eb2d",
        .floats = "742550d8001bef3c1b0457b7a2d63ded529e10a1096527eafc2277e2824cc343",
        .images =
            {
                [NPK_T2S1] = "d34ab7b2743fe0dcb811e11efe7a4af2230ef64dc4f40d5e8bb46b2c658c496a",
                [NPK_T2S2] = "0f631f767e630939912cae30a89edbe0af7209f275b07031596d51d8b8bc59b1",
                [NPK_PB16I] = "ae9a4861ab594ef843aab35d70d8b858dcc58368a18a9cdf90055f7339f196f4",
            },
        .ref = "faac7ee2919c8eb21ba9231a4633859ddb150269b97d1db450364b54eb6891b3",
    },
    {
        /* zero_blocks */
        .codes = "31d7f6adf27026c07881eb1457980b771433dc541556f65e3c52d88e007f2705",
        .scales = "80d7f96aec12e8aafc11697290e5d026758ce1c2574c5d1f5586d1da4ff75d84",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "55e35138d91c70cff17f4cc261acfa7cc7c28190144278c8031e35dfa356735b",
                [NPK_TERNARY_PQ2_0] =
                    "f4e3f634893ea9e019283c0428325852c78e5b966db8aabceaba3d084351b526",
                [NPK_TERNARY_Q2_0] =
                    "d6a3ffbd6fea62e82df05cbb34ba84ea3270881424425154ba926f5532744f1c",
            },
        .t2 = "6a39b2ff74a8b4ec7996778e9fa9aaa97216d43c728d362550f935a80c78af23",
        .floats = "5f1f06b62f7aa36a6812d8d8e557e998af8c214bcf3f28c6c91539cd44d16912",
        .images =
            {
                [NPK_T2S1] = "fe853ecd70c1ad5b065c8e478ddb5ff794c3005a649fd5325f72a89a29ab6333",
                [NPK_T2S2] = "a93200239a00d06b280b299c737eee872f9eb6074754d5253ed4031d38ce189c",
                [NPK_PB16I] = "c0fd155d5a94f567930a789110ea1dc0071b430261bf67323cdb1c2e350bd641",
            },
        .ref = "0358560955f7460574a1e8f504ad0456cf2795e30b7ee5c31db02cdc8bb7cd55",
    },
    {
        /* too_wide */
        .codes = "58088de02ba59859e3c0d5ef3c7a1c36c212007f8c3b623b9898ab3fa837ffea",
        .scales = "e1c37bac07d07d0548034e8f2eb2de37bd9f1b7b561e4ada2b72e34e8d205860",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "4648ea9d41550bcdd96fd37899eaa1a2938ed478269b7895610eded1b6051306",
                [NPK_TERNARY_PQ2_0] =
                    "836d406cbd72e921ce74d1fd0dc62cd922ae47c37af39794bf011812560e0415",
                [NPK_TERNARY_Q2_0] =
                    "7c1d4891c62e6be1d3e2437443d86c35418a0d815ae15b161d8388f29b0f1155",
            },
        .t2 = "00d1c0a102e016ee80ee82d5371eca2811d0ba188ed708054900bec5a4d220df",
        .floats = "6e7e4570262c6491849eb3d401bd6a2641bd820de21995d6f730acb1c2118823",
        .refusal = "too wide a range",
    },
    {
        /* mode1 */
        .codes = "ee31ad701eb3414defd8d41677a3eb61578e7f9e16337b1f7f792b6be9e729b5",
        .scales = "480791eb41154b37ad4f12bd42c5d7b37351005443354869bea3452f1abe003a",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "80b808a0133f027bbe37cfbb2ce043569531b7734d8b9834960d708e51d18378",
                [NPK_TERNARY_PQ2_0] =
                    "90cb7af72dcdc27719225bc21941cffad72e131faccdf675a14eba3d8775f7f6",
                [NPK_TERNARY_Q2_0] =
                    "573d8a90ff0a0b7a805d957dd4023b8babbc5b982f329eca400b477926ad6169",
            },
        .t2 = "a1b823dfb7b86a8edfff8eb4cda6dcdde47bd7bc3a54c3f652319b44856180d5",
        .floats = "2612a9206b5a9821273b6e27cb7da769cdf9b916ee3b971e8ebd882af3ebc5bd",
        .images =
            {
                [NPK_T2S1] = "00e6611e696944b1fba78c76cb462e9ae44ad97e4c0d07ef89b8e86cc1529ac3",
                [NPK_T2S2] = "2b6246a227f5ca30729bcfec492d7bbfc09f756de5bdbe82543418de289b6593",
                [NPK_PB16I] = "7d5500a3822c418846c029e455987c8c12c66f10df87c9d843b678d0ebb67de8",
            },
        .ref = "ec7572a53c855da9009fba769738dd97e976659b826a35772a776bbc4b55872d",
        .mode_1 = true,
    },
    {
        /* ffn_gate */
        .codes = "80a98348db9df9e6563e872f4c674f2ddbd09df5953196c5398071e462571a98",
        .scales = "731a4a8a7b7d03695c89a1937b92e5f206467e88948bbbcaa0cabf317669d88d",
        .sources =
            {
                [NPK_TERNARY_PTQ1_0] =
                    "2e757411ef3f415c72720f55ad360c3ca7445f9a36977c06664e52ba81b9c48a",
                [NPK_TERNARY_PQ2_0] =
                    "ecbf110f8abaa419176ec9f1d7db2e94ae42ef78a259aa95f8faf81186f6d7b4",
                [NPK_TERNARY_Q2_0] =
                    "4e68ed3a7730d3f6a8b04fc7bc77e8d0e140e86660fd30dda57437aa1dc09579",
            },
        .t2 = "620176c12be2101f3206644126ff5b4b8505fe66a78da849baaa12945108735e",
        .floats = "ff2ddd6015c9cb27a1aecc58afa75ecf501e53df26b0152310f3e3d9a9e4f6ca",
        .images =
            {
                [NPK_T2S1] = "58936c94d8b842c82cbcfca204c948677fbca0b4cbf884b75b0ff6b47f840e0a",
                [NPK_T2S2] = "56cd744f5afb7e2be6bc9bb2889e47aee7a5cdf6b9029b5579126ad2862ce68e",
                [NPK_PB16I] = "13cd82905b8fccb3c234ea6fc384dc5d8826b1471e78213f42351e813720f206",
            },
        .ref = "9d420d07c136d7c4a7ce6a424e1b8ca5916f569d9dd5fbe36f46c23a4098d22c",
    },
};

void assert_digest(digest_memory *memory, const void *data, size_t size, const char *expected)
{
    uint64_t hash = npk_hash(data, size);
    for (size_t i = 0; i < memory->count; i++)
        if (memory->seen[i].digest == expected && memory->seen[i].hash == hash)
            return;
    assert_sha256(data, size, expected);
    require(memory->count < NPK_COUNT(memory->seen));
    memory->seen[memory->count].digest = expected;
    memory->seen[memory->count++].hash = hash;
}
